# Owner(s): ["oncall: export"]
import math

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class TestNonStrictPowGivesAFloat(TestCase):
    def assert_matches_eager(self, function, example, other):
        shapes = ({0: Dim.DYNAMIC},)
        ep = export(Function(function), (example,), dynamic_shapes=shapes, strict=False)
        self.assertEqual(ep.module()(other), function(other), exact_dtype=True)

    def test_pow_of_integers_is_a_float(self):
        pixels = torch.tensor([1, 100, 200], dtype=torch.uint8)
        self.assert_matches_eager(lambda x: x * math.pow(2, 3), pixels[:2], pixels)

    def test_pow_of_a_size_stays_dynamic(self):
        self.assert_matches_eager(
            lambda x: x * math.pow(x.shape[0], 2), torch.randn(3), torch.randn(5)
        )


if __name__ == "__main__":
    run_tests()
