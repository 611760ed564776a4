# Owner(s): ["module: inductor"]
import collections
import sys
import tempfile
import unittest

import torch
from torch import nn
from torch._dynamo.utils import counters
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor import compile_fx, config, metrics
from torch._inductor.virtualized import V
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    subtest,
    TestCase,
)
from torch.utils._triton import has_triton


needs_cuda = unittest.skipUnless(
    torch.cuda.is_available() and has_triton(), "needs a CUDA GPU and Triton"
)
on_each_device = parametrize(
    "device",
    [subtest("cpu", name="cpu"), subtest("cuda", name="cuda", decorators=[needs_cuda])],
)


class Towers(nn.Module):
    def __init__(self, count, width=16):
        super().__init__()
        self.width = width
        self.towers = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 20), nn.ReLU())
            for _ in range(count)
        )
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=0.3)

    def forward(self, x):
        pieces = x.split(self.width, -1)
        return torch.cat([tower(p) for tower, p in zip(self.towers, pieces)], -1)


class Rewritten(BaseException):
    """Leaves AOTInductor before it generates code."""


def cats_under_aotinductor(model, x, option):
    """The shapes of the final cats, and whether each is precomputed."""
    from torch._inductor.precomputed_constants import is_precomputed

    def stop(gm, inputs, **kwargs):
        compile_fx.view_to_reshape(gm)
        with V.set_fake_mode(compile_fx.fake_tensor_prop(gm, inputs)):
            compile_fx._recursive_post_grad_passes(gm, True)
        cats = gm.graph.find_nodes(
            op="call_function", target=torch.ops.aten.cat.default
        )
        raise Rewritten([(cat.meta["val"].shape, is_precomputed(cat)) for cat in cats])

    module = torch.export.export(model.requires_grad_(False), (x,)).module()
    try:
        compile_fx.compile_fx_aot(module, [x], stop, {f"aot_inductor.{option}": True})
    except Rewritten as rewritten:
        return rewritten.args[0]


@torch.library.custom_op(
    "test_split_cat::placement", mutates_args=(), tags=[torch.Tag.flexible_layout]
)
def placement(x: torch.Tensor) -> torch.Tensor:
    return torch.tensor([x.storage_offset(), *x.stride()])


placement.register_fake(lambda x: torch.empty(1 + x.ndim, dtype=torch.int64))


def scmerge(*names):
    return [counters["inductor"][f"scmerge_{name}"] for name in names]


def rewritten(f, *args, dynamic=False):
    """Returns the result of `f` from its final FX graph, and that graph's op counts."""
    ops = collections.Counter()

    def inner_compile(gm, inputs, is_inference=False, **kwargs):
        compile_fx.view_to_reshape(gm)
        with V.set_fake_mode(compile_fx.fake_tensor_prop(gm, inputs)):
            compile_fx._recursive_post_grad_passes(gm, is_inference)
        for module in gm.modules():
            ops.update(
                str(node.target).split(".")[-2]
                for node in module.graph.nodes
                if isinstance(node.target, torch._ops.OpOverload)
            )
        return make_boxed_func(gm)

    def backend(gm, inputs):
        return compile_fx.compile_fx(gm, inputs, inner_compile=inner_compile)

    torch._dynamo.reset()
    with torch.no_grad(), config.patch(fx_graph_cache=False):
        with torch._functorch.config.patch(enable_autograd_cache=False):
            compiled = torch.compile(
                f, backend=backend, fullgraph=True, dynamic=dynamic
            )
            return compiled(*args), ops


@instantiate_parametrized_tests
class TestAOTInductor(TestCase):
    def compile(self, model, *args):
        counters.clear()
        program = torch.export.export(model, args)
        with tempfile.TemporaryDirectory() as folder:
            path = torch._inductor.aoti_compile_and_package(
                program, package_path=f"{folder}/model.pt2"
            )
            return torch._inductor.aoti_load_package(path)

    @on_each_device
    def test_counts_a_simple_split(self, device):
        class HalvesAsRows(nn.Module):
            def forward(self, x):
                return torch.cat(torch.split(x, 4, dim=1), dim=-2)

        x = torch.randn(2, 8, device=device)
        self.assertEqual(self.compile(HalvesAsRows(), x)(x), HalvesAsRows()(x))
        self.assertEqual(
            scmerge("split_removed", "cat_removed", "split_sections_removed"), [1, 1, 1]
        )


@instantiate_parametrized_tests
class TestRewrites(TestCase):
    def check(self, f, *args, dynamic=False, **expected_ops):
        counters.clear()
        got, ops = rewritten(f, *args, dynamic=dynamic)
        self.assertEqual(got, f(*args))
        self.assertEqual({name: ops[name] for name in expected_ops}, expected_ops)
        return got

    @on_each_device
    @config.patch(fx_graph_cache=False)
    def test_one_kernel_under_torch_compile(self, device):
        def f(x):
            return torch.cat([(p * 3 - 1).tanh() for p in x.split([2, 5, 1] * 8, 1)], 1)

        x = torch.randn(3, 64, device=device)
        metrics.reset()
        self.assertEqual(torch.compile(f)(x), f(x))
        self.assertEqual(metrics.generated_kernel_count, 1)

    def test_switch(self):
        def f(x):
            return torch.cat([p.sin() for p in x.split(2)])

        self.check(f, torch.randn(8), cat=0, sin=1)
        with config.patch(split_cat_simplification=False):
            self.check(f, torch.randn(8), cat=1, sin=4)
        self.assertEqual(scmerge("cat_removed"), [0])

    def test_runs_between_other_inputs(self):
        def f(x, y):
            p = x.split(2, 1)
            return torch.cat([*p[3:], y, *p[:3]], 1)

        self.check(f, torch.randn(3, 12), torch.ones(3, 1, dtype=torch.int8), slice=2)
        self.assertEqual(scmerge("split_removed", "split_sections_removed"), [1, 4])

    def test_every_other_piece(self):
        self.check(
            lambda x: torch.cat(x.split(2, 1)[1::2], 1), torch.randn(3, 16), cat=0
        )

    def test_steps_with_a_shared_gate(self):
        def f(x, gate):
            return torch.stack([step * gate for step in x.unbind(1)], 1)

        self.check(f, torch.randn(3, 6, 4), torch.randn(3, 4), cat=0, mul=1, clone=0)

    def test_pieces_of_pieces(self):
        def f(x):
            halves = [p.chunk(2, 1) for p in x.split(4, 1)]
            return torch.cat([value * gate.sigmoid() for value, gate in halves], 1)

        self.check(f, torch.randn(3, 20), cat=0, sigmoid=1)

    def test_result_is_new_storage_in_the_layout_of_the_cat(self):
        x = torch.randn(2, 6, 3, 3).contiguous(memory_format=torch.channels_last)
        for dim in (0, 1):
            got = self.check(lambda x, dim=dim: torch.cat(x.split(2, 1), dim), x, cat=0)
            self.assertNotEqual(got.data_ptr(), x.data_ptr())
            self.assertTrue(got.is_contiguous(memory_format=torch.channels_last))

    def test_matmul_reads_the_base_itself(self):
        def f(x, w):
            return torch.cat(x.split(2, 1)[1:], 1) @ w

        self.check(f, torch.randn(3, 8), torch.randn(6, 5), cat=0, clone=0)

    def test_towers_under_torch_compile(self):
        self.check(Towers(6), torch.randn(2, 3, 96), bmm=1, addmm=0, var_mean=1)

    def test_outer_products_need_no_matmul(self):
        self.check(Towers(4, width=1), torch.randn(3, 4), bmm=0, addmm=0)

    def test_linear_with_one_weight(self):
        linear = nn.Linear(4, 5)
        self.check(
            lambda x: torch.stack([linear(step) for step in x.unbind(1)]),
            torch.randn(3, 6, 4),
            addmm=1,
        )

    def test_in_a_branch(self):
        def branch(x):
            return torch.cat([p.exp() for p in x.split(2, 1)], 1)

        def f(x):
            return torch.cond(x.sum() > 0, branch, torch.neg, (x,))

        self.check(f, torch.rand(3, 8), cat=0, exp=1)

    def test_two_cats_share_the_work(self):
        def f(x):
            features = [p.exp() for p in x.split(2, 1)]
            return torch.cat(features, 1), torch.cat(features, 1)

        first, second = self.check(f, torch.randn(3, 8), cat=0, exp=1)
        self.assertNotEqual(first.data_ptr(), second.data_ptr())

    def test_pieces_that_differ_stay_apart(self):
        def f(x):
            return torch.cat([p * s for p, s in zip(x.split(2), (0.0, -0.0, 2, 3))])

        x = torch.rand(8)
        self.assertEqual(self.check(f, x, cat=1).signbit(), f(x).signbit())

    def test_recurrence_is_not_repeated(self):
        def f(x, state):
            states = [state := (state + step).tanh() for step in x.unbind(0)]
            return torch.stack(states)

        self.check(f, torch.randn(5, 3), torch.randn(3), tanh=5)

    def test_few_pieces_stay_apart_for_a_convolution(self):
        def f(x, weight):
            a, b = x.sin().chunk(2, 1)
            return torch.cat([a, b, torch.conv2d(b, weight)], 1)

        self.check(f, torch.randn(1, 4, 3, 3), torch.randn(2, 2, 1, 1), cat=1)
        self.assertEqual(counters["inductor"]["scmerge_split_sections_removed"], 0)

    def test_large_chunks_are_left_chunked(self):
        def f(x, w):
            return torch.cat([(chunk @ w).amax(1) for chunk in x.chunk(4)])

        self.check(f, torch.randn(4 * 300, 2), torch.randn(2, 300), mm=4)

    def test_limits_hold_for_the_largest_size(self):
        w = torch.randn(2, 300)

        def f(x):
            return torch.stack([(p @ w).amax(1) for p in x.split(2, 1)])

        for bounds, matmuls in [
            ({}, 4),
            ({"min": 2, "max": 4096}, 4),
            ({"min": 2, "max": 64}, 1),
        ]:
            x = torch.randn(3, 8)
            torch._dynamo.mark_dynamic(x, 0, **bounds)
            self.check(f, x, mm=matmuls)

    def test_many_small_chunks_are_left_chunked(self):
        def f(x, w):
            return torch.cat([(chunk @ w).amax(1) for chunk in x.chunk(20)])

        self.check(f, torch.randn(20 * 256, 2), torch.randn(2, 256), mm=20)

    def test_large_pieces_are_copied_once(self):
        def among_others(x, y):
            return torch.cat([y, *(p.sin() for p in x.split(100, 1))])

        x = torch.randn(100, 400)
        self.check(among_others, x, x[:, :100].clone(), sin=4, clone=0)
        self.check(lambda x: torch.cat(x.split(100, 1)), x, cat=0, clone=1)

    def test_custom_op_sees_the_offset_and_strides_of_the_cat(self):
        def f(x):
            return [placement(torch.cat(t.split(2)[1:])) for t in (x, x.t())]

        x = torch.randn(6, 6)
        self.assertEqual(torch.compile(f)(x), f(x))

    def test_conjugate_and_negative_bits(self):
        def f(x):
            return torch.cat(x.split(2)[1:])

        z = torch.randn(6, dtype=torch.cfloat)
        for x in (z, z.conj(), z.conj().imag):
            got = self.check(f, x, cat=1)
            self.assertFalse(got.is_conj() or got.is_neg())

    def test_half_precision_is_rounded_at_the_cat(self):
        def f(x):
            return torch.cat([p + 1 for p in x.split(2)]) - x

        x = torch.full((8,), 2048.0, dtype=torch.float16)
        self.assertEqual(torch.compile(f)(x), f(x), atol=0, rtol=0)
        self.check(lambda x: torch.cat([p + 1 for p in x.split(2)]), x, cat=0)

    def test_half_precision_bias_is_added_before_rounding(self):
        def f(x, w, biases):
            return torch.stack([torch.addmm(b, p, w) for p, b in zip(x, biases)])

        x = torch.tensor([256.0, 1.0]).repeat(4, 3, 1).bfloat16()
        biases = torch.full((4, 2), -256.0).bfloat16()
        self.check(f, x, torch.ones(2, 2).bfloat16(), biases, baddbmm=1, add=0)

    def test_no_bmm_that_would_be_lowered_to_a_sum_in_another_dtype(self):
        def heads(x, weights):
            return torch.cat([p @ w for p, w in zip(x.split(2, 1), weights)], 1)

        for dtype, batched in [(torch.float, 1), (torch.bfloat16, 0), (torch.int, 0)]:
            x, weights = torch.ones(3, 8, dtype=dtype), torch.ones(4, 2, 1, dtype=dtype)
            self.check(heads, x, weights, bmm=batched)

        def scores(x, y):
            return torch.cat([p + 1 for p in x.split(2, 2)], 2) @ y

        for columns, cats in [(1, 1), (2, 0)]:
            x, y = torch.ones(2, 3, 8).half(), torch.ones(2, 8, columns).half()
            self.check(scores, x, y, cat=cats)

    def test_large_shared_factor_is_not_expanded_in_half_precision(self):
        def f(x, weights):
            return torch.cat([x @ w for w in weights], 1)

        x, weights = torch.ones(600, 512), torch.ones(4, 512, 2)
        self.check(f, x, weights, bmm=1)
        self.check(f, x.bfloat16(), weights.bfloat16(), bmm=0)

    def test_large_weights_of_norms_are_not_gathered(self):
        def f(x, scales):
            return torch.stack([p / p.sum(1, True) * s for p, s in zip(x, scales)])

        for width, sums in [(4096, 1), (4097, 4)]:
            scales = [torch.rand(width) for _ in range(4)]
            self.check(f, torch.rand(4, 1, width), scales, sum=sums)

    def test_weights_are_gathered_once_and_only_if_small(self):
        def f(h, weights):
            for _ in range(3):
                h = torch.stack([h @ w for w in weights]).tanh().mean(0)
            return h

        self.check(
            f, torch.randn(2, 8), list(map(torch.randn, [(8, 8)] * 4)), cat=1, bmm=3
        )
        self.check(
            f, torch.randn(2, 80), [torch.randn(80, 80) / 9 for _ in range(4)], bmm=0
        )

    def test_gathers_do_not_add_launches_on_a_gpu(self):
        from torch._inductor.fx_passes.split_cat_simplify import simplify_split_cat

        def f(x, weights):
            return torch.cat([x @ w for w in weights])

        for device, count, batched in [("cpu", 9, 9), ("cuda", 9, 0), ("cuda", 8, 8)]:
            with FakeTensorMode():
                x, *weights = (
                    torch.empty(4, 4, device=device) for _ in range(count + 1)
                )
                graph = make_fx(f)(x, weights).graph
            counters.clear()
            simplify_split_cat(graph)
            self.assertEqual(scmerge("matmuls_batched"), [batched])

    def test_precomputed_stacks_are_one_copy_of_each_weight(self):
        class Gates(nn.Module):
            def __init__(self):
                super().__init__()
                self.gates = nn.ParameterList(torch.randn(16) for _ in range(4))

            def forward(self, x):
                return [
                    torch.stack([x * gate.expand(x.shape) for gate in gates])
                    for gates in (self.gates, self.gates, self.gates[::-1])
                ]

        cats = cats_under_aotinductor(
            Gates(), torch.randn(500, 16), "precompute_constants"
        )
        self.assertEqual([shape for shape, precomputed in cats if precomputed], [(64,)])

    def test_runtime_constant_folding_gets_no_stack_to_fold(self):
        cats = cats_under_aotinductor(
            Towers(4), torch.randn(3, 64), "use_runtime_constant_folding"
        )
        self.assertEqual(cats, [((3, 80), False)])

    def test_work_is_linear_in_the_pieces(self):
        from torch._inductor.fx_passes.split_cat_simplify import simplify_split_cat

        def python_calls(count):
            def f(x):
                return torch.cat([p.relu() for i, p in enumerate(x.split(2)) if i % 9])

            graph = make_fx(f, tracing_mode="fake")(torch.randn(2 * count)).graph
            graph.eliminate_dead_code()
            events = collections.Counter()
            sys.setprofile(lambda frame, event, arg: events.update([event]))
            try:
                simplify_split_cat(graph)
            finally:
                sys.setprofile(None)
            self.assertLess(len(graph.nodes), count)
            return events.total()

        python_calls(45), python_calls(270)  # fill the cache of fake tensors
        self.assertLess(python_calls(270), 7 * python_calls(45))


if __name__ == "__main__":
    run_tests()
