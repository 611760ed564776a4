# Owner(s): ["module: inductor"]
import tempfile
import unittest

from helpers import rewritten, scmerge

import torch
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor import config
from torch.testing._internal.common_utils import run_tests, TestCase
from torch.utils._triton import has_triton


class HalvesAsRows(nn.Module):
    def forward(self, x):
        return torch.cat(torch.split(x, 4, dim=1), dim=-2)


class Regrouped(nn.Module):
    def forward(self, x, y):
        pieces = x.split(2, 1)
        return torch.cat([*pieces[10:], y, *pieces[:10]], 1).sin()


@torch.library.custom_op(
    "test_split_cat::placement", mutates_args=(), tags=[torch.Tag.flexible_layout]
)
def placement(x: torch.Tensor) -> torch.Tensor:
    return torch.tensor([x.storage_offset(), *x.stride()])


placement.register_fake(lambda x: torch.empty(1 + x.ndim, dtype=torch.int64))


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
            got = torch._inductor.aoti_load_package(path)(*args)
        self.assertEqual(got, model(*args), atol=1e-4, rtol=1e-4)


class TestRewrites(TestCase):
    def check(self, f, *args, dynamic=False, **expected_ops):
        counters.clear()
        got, ops = rewritten(f, *args, dynamic=dynamic)
        self.assertEqual(got, f(*args))
        self.assertEqual({name: ops[name] for name in expected_ops}, expected_ops)
        return got

    def test_switch(self):
        def f(x):
            return torch.cat(x.split(2)[1:]).sin()

        self.check(f, torch.randn(8), cat=0)
        with config.patch(split_cat_simplification=False):
            self.check(f, torch.randn(8), cat=1)
        self.assertEqual(scmerge("cat_removed"), [0])

    def test_steps_stacked_on_another_dim(self):
        self.check(lambda x: torch.stack(x.unbind(1)), torch.randn(3, 6, 4), cat=0)

    def test_in_a_branch(self):
        def branch(x):
            return torch.cat(x.split(2, 1)[1:], 1).exp()

        def f(x):
            return torch.cond(x.sum() > 0, branch, lambda x: -x[:, 2:], (x,))

        self.check(f, torch.rand(3, 8), cat=0)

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

    def test_few_pieces_stay_apart_for_a_convolution(self):
        def f(x, weight):
            a, b = x.sin().chunk(2, 1)
            return torch.cat([a, b, torch.conv2d(b, weight)], 1)

        self.check(f, torch.randn(1, 4, 3, 3), torch.randn(2, 2, 1, 1), cat=1)
        self.assertEqual(counters["inductor"]["scmerge_split_sections_removed"], 0)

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


class TestAOTInductor(Packaged):
    def test_counts_a_simple_split(self):
        self.compare(HalvesAsRows(), torch.randn(2, 8))
        self.assertEqual(
            scmerge("split_removed", "cat_removed", "split_sections_removed"), [1, 1, 1]
        )


@unittest.skipUnless(
    torch.cuda.is_available() and has_triton(), "needs a GPU and Triton"
)
class TestAOTInductorCUDA(Packaged):
    device = "cuda"

    def test_counts_a_simple_split(self):
        self.compare(HalvesAsRows(), torch.randn(2, 8))
        self.assertEqual(
            scmerge("split_removed", "cat_removed", "split_sections_removed"), [1, 1, 1]
        )

    def test_counts_two_runs(self):
        self.compare(Regrouped(), torch.randn(3, 40), torch.randn(3, 5))
        self.assertEqual(scmerge("cat_added", "split_sections_removed"), [1, 18])


if __name__ == "__main__":
    run_tests()
