# Owner(s): ["oncall: export"]
import torch
import torch.nn.functional as F
from torch._decomp import get_decompositions
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class Resize(torch.nn.Module):
    def __init__(self, mode, factors):
        super().__init__()
        self.mode, self.factors = mode, factors

    def forward(self, x):
        return F.interpolate(x, scale_factor=self.factors, mode=self.mode)


class TestInterpolationCopiesUnscaledDims(TestCase):
    def test_linear(self):
        model, x = Resize("linear", 1.1), torch.randn(1, 2, 5)
        self.assertEqual(model(x), x)
        self.assertEqual(export(model, (x,)).run_decompositions().module()(x), x)

    def test_other_dimension_is_still_scaled(self):
        model, x = Resize("bilinear", (1.3, 1.7)), torch.randn(1, 2, 3, 4)
        table = get_decompositions([torch.ops.aten.upsample_bilinear2d])
        ep = export(model, (x,)).run_decompositions(table)
        self.assertNotIn("aten.upsample", ep.graph_module.code)
        self.assertEqual(ep.module()(x), model(x))

    def test_dynamic_length_stays_dynamic(self):
        model, x = Resize("linear", 1.7), torch.randn(1, 2, 9)
        ep = export(model, (torch.randn(1, 2, 5),), dynamic_shapes=({2: Dim.DYNAMIC},))
        self.assertEqual(ep.run_decompositions().module()(x), model(x))


if __name__ == "__main__":
    run_tests()
