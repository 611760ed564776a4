# Owner(s): ["module: inductor"]
import itertools
import sys
import tempfile
import unittest
from unittest import mock

from helpers import Variadic

import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters
from torch._inductor import config
from torch._inductor.scheduler import Scheduler
from torch.export import Dim
from torch.testing._internal.common_utils import run_tests, TestCase


def compile_package(function, *args, dynamic=None):
    counters.clear()
    program = torch.export.export(
        Variadic(function), args, dynamic_shapes=dynamic and [dynamic]
    )
    with tempfile.TemporaryDirectory() as folder:
        path = torch._inductor.aoti_compile_and_package(
            program, package_path=f"{folder}/model.pt2"
        )
        return torch._inductor.aoti_load_package(path)


@torch.library.custom_op("test_small_kernels::other_strides", mutates_args=())
def other_strides(x: torch.Tensor) -> torch.Tensor:
    return x.T.clone(memory_format=torch.contiguous_format).T


other_strides.register_fake(torch.empty_like)


def layouts(*shape):
    """Dense rows, dense columns, and neither."""
    yield torch.randn(shape)
    yield torch.randn(shape[::-1]).permute(*range(len(shape))[::-1])
    yield torch.randn(*shape[:-1], 2 * shape[-1])[..., ::2]


@unittest.skipUnless(
    sys.platform == "linux"
    and torch.backends.cpu.get_cpu_capability().startswith("AVX"),
    "the kernels are for x86 on Linux",
)
# A package's own checks would keep other inputs from the kernels.
@mock.patch.dict("os.environ", AOTI_RUNTIME_CHECK_INPUTS="0")
class TestSmallKernels(TestCase):
    def assertClose(self, got, want):
        self.assertEqual(got, want, atol=2e-4, rtol=1e-4)

    def test_matmuls_of_any_size_and_layout(self):
        def f(a, b, bias, matrix, batch):
            placed = torch.cat([torch.addmm(matrix, a, b), a @ b[:, 1:]], 1)
            return (
                torch.addmm(bias, a, b).relu(),
                placed,
                (a * 2).mm(b).T.contiguous(),
                batch @ batch.mT,
            )

        def inputs(m, k, n, pick=next):
            shapes = [(m, k), (k, n), (n,), (m, n), (3, 19, k)]
            return [pick(layouts(*shape)) for shape in shapes]

        m, k, n = Dim("m"), Dim("k", min=8, max=160), Dim("n", min=3, max=100)
        dynamic = ({0: m, 1: k}, {0: k, 1: n}, {0: n}, {0: m, 1: n}, {2: k})
        compiled = compile_package(f, *inputs(5, 9, 7), dynamic=dynamic)
        self.assertEqual(counters["inductor"]["cpu_small_matmul"], 5)
        for sizes in itertools.product(
            [1, 2, 4, 9, 300], [8, 16, 37, 160], [3, 16, 21, 100]
        ):
            args = inputs(*sizes)
            args[0][0, 0] = float("nan")
            self.assertClose(compiled(*args), f(*args))
        empty = inputs(0, 16, 21)
        self.assertClose(compiled(*empty), f(*empty))
        for i in range(3):
            with self.assertRaises(RuntimeError):
                compiled(*empty[:i], empty[i].double(), *empty[i + 1 :])
        # Threads share the rows, evenly or not.
        self.addCleanup(torch.set_num_threads, torch.get_num_threads())
        for threads, rows in itertools.product([2, 3, 16], [31, 32, 49, 257, 1025]):
            torch.set_num_threads(threads)
            args = inputs(rows, 160, 67)
            self.assertClose(compiled(*args), f(*args))

    def test_inputs_are_followed_and_checked_as_by_aten(self):
        def f(a, b, bias, column):
            return torch.addmm(bias, a, b), a @ column

        shapes = [(2000, 40), (40, 70), (70,), (40, 1)]
        args = [torch.randn(shape) for shape in shapes]
        compiled = compile_package(f, *args)
        self.assertEqual(counters["inductor"]["cpu_small_matmul"], 2)
        self.addCleanup(torch.set_num_threads, torch.get_num_threads())
        for threads, strided in zip(
            (1, 2, 3), zip(*(layouts(*shape) for shape in shapes))
        ):
            torch.set_num_threads(threads)
            self.assertClose(compiled(*strided), f(*strided))
        sparse = args[0].to_sparse(), args[0].to_sparse_csr()
        for wrong in (args[0].double(), args[0][:, 1:], args[0][0], *sparse):
            with self.assertRaises(RuntimeError):
                compiled(wrong, *args[1:])

    def test_bags_attention_and_cats(self):
        def f(table, indices, offsets, scales, qkv, mask):
            bags = [
                F.embedding_bag(indices, table, offsets, mode="mean", padding_idx=2),
                F.embedding_bag(
                    indices, table, offsets, mode="sum", per_sample_weights=scales
                ),
                F.embedding_bag(
                    indices, table, offsets, mode="sum", include_last_offset=True
                ),
            ]
            query, key, value = qkv.transpose(2, 3)
            attended = [
                F.scaled_dot_product_attention(
                    query[:, :, 2:], key, value, is_causal=True
                ),
                F.scaled_dot_product_attention(query, key, value, mask, scale=0.7),
            ]
            return (
                bags,
                attended,
                torch.cat([table[:, i : 2 * i] for i in (9, 1, 5, 2)], 1),
            )

        indices, offsets = (
            torch.tensor([2, 2, 0, 5, 2, 9]),
            torch.tensor([0, 2, 2, 5, 6]),
        )
        mask = torch.rand(2, 1, 21, 21) < 0.7
        mask[0, 0, 3] = False
        args = [
            torch.randn(10, 21),
            indices,
            offsets,
            torch.randn(6),
            torch.randn(3, 2, 21, 3, 5),
            mask,
        ]
        compiled = compile_package(f, *args)
        fired = [
            counters["inductor"][f"cpu_small_{kind}"]
            for kind in ("lookup", "attention", "cat")
        ]
        self.assertEqual(fired, [3, 2, 1])
        self.assertClose(compiled(*args), f(*args))
        for position, wrong in [
            (1, indices + 1),
            (1, indices - 1),
            (2, offsets + 1),
            (2, offsets * 2),
        ]:
            with self.assertRaises(RuntimeError):
                compiled(*args[:position], wrong, *args[position + 1 :])

    def test_sizes_and_strides_that_were_not_declared(self):
        def f(x, qkv):
            attended = F.scaled_dot_product_attention(*qkv)
            return x.T @ x, other_strides(x) @ x.new_ones(20, 20), attended

        rows, steps = Dim("rows", min=0, max=32), Dim("steps", max=64)
        args = torch.randn(5, 20), torch.randn(3, 2, 2, 9, 4)
        compiled = compile_package(f, *args, dynamic=({0: rows}, {3: steps}))
        self.assertEqual(counters["inductor"]["cpu_small_matmul"], 2)
        self.assertEqual(counters["inductor"]["cpu_small_attention"], 1)
        for count in (0, 7):
            args = torch.randn(count, 20), torch.randn(3, 2, 2, 300, 4)
            self.assertClose(compiled(*args), f(*args))

    def test_operands_of_an_empty_batch_are_checked(self):
        def f(q, k, v):
            return F.scaled_dot_product_attention(q, k, v)

        batch = {0: Dim("batch", min=0, max=8)}
        args = [torch.randn(2, 2, 9, 4) for _ in range(3)]
        compiled = compile_package(f, *args, dynamic=(batch,) * 3)
        self.assertEqual(counters["inductor"]["cpu_small_attention"], 1)
        q, k, v = (x[:0] for x in args)
        self.assertEqual(compiled(q, k, v).shape, q.shape)
        self.assertRaises(RuntimeError, compiled, q, k.double(), v)

    def test_a_cat_computes_only_what_it_takes(self):
        def f(*tensors):
            return torch.cat([t.sin()[:, 0] for t in tensors], 1)

        args = torch.randn(4, 2, 500, 8).unbind()
        with mock.patch.object(
            Scheduler, "codegen", autospec=True, side_effect=Scheduler.codegen
        ) as codegen:
            compiled = compile_package(f, *args)
        buffers = codegen.call_args.args[0].name_to_buf.values()
        self.assertEqual(counters["inductor"]["cpu_small_cat"], 1)
        self.assertEqual(max(int(b.node.get_numel()) for b in buffers), 64)
        self.assertClose(compiled(*args), f(*args))

    def test_result_that_a_lowering_pattern_reads(self):
        def f(x, w):
            joined = torch.cat([x @ w, x @ w.T], 1)
            return torch.cat([joined, joined[:, :4]], 1)

        args = torch.randn(2, 20), torch.randn(20, 20)
        self.assertClose(compile_package(f, *args)(*args), f(*args))
        self.assertEqual(counters["inductor"]["cpu_small_matmul"], 2)

    def test_result_that_a_lowering_pattern_reads_in_a_branch(self):
        def branch(a, b):
            joined = torch.cat([a, b], 1)
            return torch.cat([joined, joined[:, :4]], 1)

        def f(x, w):
            return torch.cond(x.sum() > 0, branch, branch, (x @ w, x @ w.T))

        args = torch.randn(2, 20), torch.randn(20, 20)
        self.assertClose(compile_package(f, *args)(*args), f(*args))

    def test_what_stays_with_aten(self):
        from torch._inductor.fx_passes.use_small_kernels import use_small_kernels
        from torch._inductor.virtualized import V
        from torch.fx.experimental.proxy_tensor import make_fx

        def fires(function, *args):
            graph = make_fx(function, tracing_mode="fake")(*args).graph
            graph.eliminate_dead_code()
            with V.set_aot_compilation(True), V.set_real_inputs(list(args)):
                use_small_kernels(graph)
            return "inductor_cpu" in str(graph)

        x, large = torch.randn(20, 20), torch.randn(200, 200)
        self.assertTrue(fires(torch.mm, x, x))
        self.assertFalse(fires(torch.mm, large, large))
        self.assertFalse(fires(torch.bmm, x[None], x[None, :, :1]))
        for rows, expected in [(2, False), (4, True)]:
            args = large[None, :rows, :128], large[None, :128, :2]
            self.assertEqual(fires(torch.bmm, *args), expected)
        self.assertTrue(fires(torch.mm, large, large[:, :1]))
        self.assertFalse(fires(torch.mm, large.T, large[:, :1]))
        attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        keys = torch.randn(1, 8, 64, 64)
        for queries, expected in [(1, False), (8, True)]:
            args = keys[:, :, :queries], keys, keys.clone()
            self.assertEqual(fires(lambda *x: attention(*x)[0], *args), expected)
        self.assertFalse(fires(torch.mm, x.double(), x.double()))
        self.assertFalse(fires(lambda x: torch.addmm(x, x, x, beta=0), x))
        for setting in ({"cpu_small_kernels": False}, {"max_autotune": True}):
            with config.patch(setting):
                self.assertFalse(fires(torch.mm, x, x))


if __name__ == "__main__":
    run_tests()
