# Owner(s): ["module: inductor"]
import collections
import sys
import tempfile
import unittest

from helpers import rewritten, scmerge

import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor import config, metrics
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_utils import run_tests, TestCase
from torch.utils._triton import has_triton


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


def mlp(*sizes):
    return nn.Sequential(nn.Linear(*sizes[:2]), nn.ReLU(), nn.Linear(*sizes[1:]))


class Experts(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.experts = nn.ModuleList(mlp(20, 24, 18) for _ in range(count))

    def forward(self, x):
        return sum(expert(x) for expert in self.experts)


class Activations(nn.Module):
    def forward(self, x):
        return torch.cat([(p * 3 - 1).tanh() for p in x.split([2, 5, 1] * 8, 1)], 1)


class Fields(nn.Module):
    """Tables and inputs of unequal sizes."""

    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(10 + i, 6) for i in range(4))
        self.bags = nn.ModuleList(nn.EmbeddingBag(10 + i, 6) for i in range(4))
        self.dense = nn.ModuleList(nn.Linear(17 + i, 6) for i in range(4))

    def forward(self, ids, x):
        single = [table(ids[:, i, :1].long()) for i, table in enumerate(self.tables)]
        pooled = sum(bag(ids[:, i]) for i, bag in enumerate(self.bags))
        dense = sum(f(x[:, : f.in_features]) for f in self.dense)
        return torch.cat(single, 1), pooled * dense


def python_calls(function, *args):
    events = collections.Counter()
    sys.setprofile(lambda frame, event, arg: events.update([event]))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return events.total()


class Packaged(TestCase):
    device = "cpu"

    def compare(self, model, *args):
        """Compiles `model` with AOTInductor, and holds it against eager."""
        model, args = model.to(self.device), tuple(x.to(self.device) for x in args)
        counters.clear()
        with tempfile.TemporaryDirectory() as folder:
            path = torch._inductor.aoti_compile_and_package(
                torch.export.export(model, args), package_path=f"{folder}/model.pt2"
            )
            compiled = torch._inductor.aoti_load_package(path)
        self.assertEqual(compiled(*args), model(*args), atol=1e-4, rtol=1e-4)
        return compiled


class TestRewrites(TestCase):
    def check(self, f, *args, dynamic=False, **expected_ops):
        counters.clear()
        got, ops = rewritten(f, *args, dynamic=dynamic)
        self.assertEqual(got, f(*args))
        self.assertEqual({name: ops[name] for name in expected_ops}, expected_ops)
        return got

    def test_write_between_siblings(self):
        def f(x, weights):
            return [(x @ weight).relu() + 1 for weight in weights]

        def negate_the_input_halfway(graph):
            mm = torch.ops.aten.mm.default
            fourth = graph.find_nodes(op="call_function", target=mm)[3]
            with graph.inserting_before(fourth):
                write = graph.call_function(
                    torch.ops.aten.neg_.default, fourth.args[:1]
                )
            write.meta["val"] = fourth.args[0].meta["val"]

        x, weights = torch.randn(2, 20), [torch.randn(20, 20) for _ in range(6)]
        expected = f(x, weights[:3]) + f(-x, weights[3:])
        counters.clear()
        with config.patch(post_grad_custom_post_pass=negate_the_input_halfway):
            self.assertEqual(rewritten(f, x, weights)[0], expected)
        self.assertEqual(counters["inductor"]["batch_siblings"], 2)

    def test_results_that_are_summed(self):
        experts = [mlp(6, 20, 5) for _ in range(8)]
        self.check(
            lambda x: sum(f(x) for f in experts),
            torch.randn(3, 6),
            mm=1,
            bmm=1,
            addmm=0,
        )

    def test_results_that_are_returned_have_their_own_storage(self):
        heads = [mlp(6, 20, 5) for _ in range(8)]
        got = self.check(lambda x: [f(x) for f in heads], torch.randn(3, 6), addmm=0)
        self.assertEqual([t.untyped_storage().nbytes() for t in got], [3 * 5 * 4] * 8)

    def test_siblings_that_depend_on_each_other(self):
        layers = [nn.Linear(6, 6) for _ in range(8)]

        def f(x):
            return torch.stack([x := layer(x) for layer in layers])

        self.check(f, torch.randn(3, 6), addmm=8)

    def test_a_write_between_siblings(self):
        layers = [nn.Linear(6, 6) for _ in range(8)]

        def f(x):
            x = x.clone()
            return sum(layer(x.add_(1)) for layer in layers)

        self.check(f, torch.randn(3, 6))

    def test_attention_for_each_head(self):
        def f(x):
            heads = [head.chunk(3, -1) for head in x.chunk(4, -1)]
            return torch.cat([F.scaled_dot_product_attention(*h) for h in heads], -1)

        x = torch.randn(2, 1, 5, 96)
        self.check(f, x, _scaled_dot_product_flash_attention_for_cpu=1)

    def test_attention_written_out_for_each_head(self):
        def f(x, y):
            return sum((p @ p.mT).softmax(-1) @ y for p in x.split(4, -1))

        self.check(f, torch.randn(1, 5, 16), torch.randn(1, 5, 3), bmm=2, amax=1)
        # With a batch, the values that all heads share would be copied for each.
        self.check(f, torch.randn(2, 5, 16), torch.randn(2, 5, 3), bmm=5, amax=1)

    def test_columns_in_one_table(self):
        table = nn.Embedding(10, 4)

        def f(ids):
            return torch.stack([table(column) for column in ids.unbind(1)], 1)

        self.check(f, torch.randint(10, (3, 6)), embedding=1)

    def test_work_is_linear_in_the_depth(self):
        from torch._inductor.fx_passes.batch_siblings import batch_siblings

        def calls(depth):
            def f(x, *weights):
                total = 0
                for lane in x:
                    for weight in weights:
                        lane = (lane * weight).sum(0, keepdim=True).expand(2, 2)
                    total = total + lane
                return total

            args = torch.randn(3, 2, 2), *(torch.randn(2) for _ in range(depth))
            return python_calls(
                batch_siblings, make_fx(f, tracing_mode="fake")(*args).graph
            )

        calls(10), calls(40)  # fill the cache of fake tensors
        self.assertLess(calls(40), 5 * calls(10))

    @config.patch(fx_graph_cache=False)
    def test_one_kernel_under_torch_compile(self):
        x = torch.randn(3, 64)
        metrics.reset()
        self.assertEqual(torch.compile(Activations())(x), Activations()(x))
        self.assertEqual(metrics.generated_kernel_count, 1)

    def test_switch(self):
        def f(x):
            return torch.cat([p.sin() for p in x.split(2)])

        for own, simplification, sines in [
            (True, True, 1),
            (False, False, 4),
            (True, False, 1),
            (False, True, 4),
        ]:
            with config.patch(
                batch_siblings=own, split_cat_simplification=simplification
            ):
                self.check(f, torch.randn(8), sin=sines)

    def test_steps_with_a_shared_gate(self):
        def f(x, gate):
            return torch.stack([step * gate for step in x.unbind(1)], 1)

        self.check(f, torch.randn(3, 6, 4), torch.randn(3, 4), cat=0, mul=1, clone=0)

    def test_pieces_of_pieces(self):
        def f(x):
            halves = [p.chunk(2, 1) for p in x.split(4, 1)]
            return torch.cat([value * gate.sigmoid() for value, gate in halves], 1)

        self.check(f, torch.randn(3, 20), cat=0, sigmoid=1)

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

        for width, products in [(16, 1), (4096, 12)]:
            scales = [torch.rand(width) for _ in range(12)]
            self.check(f, torch.rand(12, 1, width), scales, mul=products)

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

    def test_an_operand_that_all_share_is_not_repeated(self):
        def f(x, keys):
            return torch.cat([torch.bmm(p, keys) for p in x.split(20, 2)], 2)

        for batch, calls in [(1, 1), (8, 4)]:
            args = torch.randn(batch, 2, 80), torch.randn(batch, 20, 24)
            result, ops = rewritten(f, *args)
            self.assertEqual(result, f(*args))
            self.assertEqual(ops["bmm"], calls)

    def test_result_that_a_lowering_pattern_reads(self):
        layers = [nn.Linear(20, 20) for _ in range(6)]

        def f(x):
            joined = torch.cat([layer(x) for layer in layers], 1)
            return torch.cat([joined, joined[:, :4]], 1)

        x = torch.randn(2, 20)
        with torch.no_grad():
            self.assertEqual(torch.compile(f)(x), f(x))

    def test_a_gather_is_one_launch_on_a_gpu(self):
        from torch._inductor.fx_passes.batch_siblings import batch_siblings

        def f(x, weights):
            return torch.cat([x @ w for w in weights])

        for device, count, batches in [("cpu", 9, 1), ("cuda", 9, 2), ("cuda", 8, 1)]:
            with FakeTensorMode():
                x, *weights = (
                    torch.empty(4, 4, device=device) for _ in range(count + 1)
                )
                graph = make_fx(f)(x, weights).graph
            counters.clear()
            batch_siblings(graph)
            self.assertEqual(counters["inductor"]["batch_siblings"], batches)

    def test_work_is_linear_in_the_siblings(self):
        from torch._inductor.fx_passes.batch_siblings import batch_siblings

        def joined(x):
            return torch.cat([p.relu() for i, p in enumerate(x.split(2)) if i % 9])

        def summed(x):
            return sum((p @ p.mT).relu() for p in x.view(-1, 2, 1))

        def calls(f, count):
            graph = make_fx(f, tracing_mode="fake")(torch.randn(2 * count)).graph
            graph.eliminate_dead_code()
            total = python_calls(batch_siblings, graph)
            relus = graph.find_nodes(
                op="call_function", target=torch.ops.aten.relu.default
            )
            self.assertLess(len(relus), count / 5)
            return total

        for f in (joined, summed):
            calls(f, 18), calls(f, 180)  # fill the cache of fake tensors
            self.assertLess(calls(f, 180), 12 * calls(f, 18))


class TestAOTInductor(Packaged):
    def test_weights_are_read_where_they_are(self):
        model, ids, x = Fields(), torch.randint(10, (3, 4, 2)), torch.randn(3, 20)
        compiled = self.compare(model, ids, x)
        if torch.backends.cpu.get_cpu_capability().startswith("AVX"):
            self.assertEqual(counters["inductor"]["batch_siblings"], 3)
        state = {name: t * 2 for name, t in model.state_dict().items()}
        # Without aoti_keeps_small_weights, the biases are inlined.
        matrices = {name for name, t in state.items() if t.ndim == 2}
        self.assertIn(set(compiled.get_constant_fqns()), (matrices, set(state)))
        weights = {name: state[name] for name in compiled.get_constant_fqns()}
        compiled.load_constants(weights, check_full_update=True, user_managed=True)
        for weight in weights.values():
            weight.neg_()
        model.load_state_dict(weights, strict=False)
        self.assertEqual(compiled(ids, x), model(ids, x))
        # Row 10 of the first table would be a row of the next, if they were joined.
        for index, position in [(10, 0), (-1, 0), (10, 1)]:
            ids = torch.zeros_like(ids)
            ids[2, 0, position] = index
            with self.assertRaises(RuntimeError):
                compiled(ids, x)

    def test_result_that_a_lowering_pattern_reads_in_a_branch(self):
        def branch(a, b):
            joined = torch.cat([a, b], 1)
            return torch.cat([joined, joined[:, :4]], 1)

        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = nn.ModuleList(nn.Linear(20, 20) for _ in range(6))

            def forward(self, x):
                joined = torch.cat([layer(x) for layer in self.layers], 1)
                return torch.cond(x.sum() > 0, branch, branch, (joined, x + 1))

        self.compare(Model().double(), torch.randn(2, 20, dtype=torch.float64))

    def test_what_only_aten_reads_may_have_any_strides(self):
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.experts, self.shared = Experts(4), nn.Linear(20, 20)
                self.factors = nn.ParameterList(torch.randn(18, 18) for _ in range(4))

            def forward(self, x, *others):
                hidden = self.experts(x)
                products = sum(hidden @ factor for factor in self.factors)
                return products, sum(map(self.shared, others))

        model = Model().double()
        slices = [torch.randn(3, 40, dtype=torch.float64)[:, :20] for _ in range(5)]
        compiled = self.compare(model, *(x.contiguous() for x in slices))
        self.assertEqual(scmerge("matmuls_batched"), [8])
        factors = dict(model.factors.named_parameters("factors"))
        for factor in factors.values():
            factor.data = factor.data.T
        compiled.load_constants(factors, check_full_update=False, user_managed=True)
        self.assertEqual(compiled(*slices), model(*slices))


@unittest.skipUnless(
    torch.cuda.is_available() and has_triton(), "needs a GPU and Triton"
)
class TestAOTInductorCUDA(Packaged):
    device = "cuda"

    def test_pointwise_chains(self):
        self.compare(Activations(), torch.randn(3, 64))
        self.assertEqual(scmerge("cat_removed", "split_sections_removed"), [1, 23])

    def test_towers(self):
        self.compare(Towers(8), torch.randn(3, 128))
        self.assertEqual(scmerge("cat_removed", "matmuls_batched"), [1, 8])

    def test_summed_experts(self):
        self.compare(Experts(16), torch.randn(3, 20))
        self.assertEqual(scmerge("matmuls_batched"), [32])

    def test_tables_are_not_copied(self):
        self.compare(Fields(), torch.randint(10, (3, 4, 2)), torch.randn(3, 20))
        self.assertEqual(counters["inductor"]["batch_siblings"], 0)


if __name__ == "__main__":
    run_tests()
