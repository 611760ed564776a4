# Owner(s): ["oncall: export"]
import math

from helpers import Function

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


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

    def test_pow_of_a_size_is_a_float(self):
        def function(x):
            n = x.shape[0]
            pairs = (n, 2), (2, n), (n, 30), (n - 9, 3), (n, -1)
            return [x * math.pow(*pair) for pair in pairs]

        for strict in (False, True):
            ep = export(
                Function(function),
                (torch.arange(3),),
                dynamic_shapes=({0: Dim("n", max=64)},),
                strict=strict,
            )
            x = torch.arange(6)
            for form in (ep, ep.run_decompositions()):
                self.assertEqual(form.module()(x), function(x), exact_dtype=True)

    def test_pow_in_a_branch(self):
        def scale(x):
            return x * math.pow(x.shape[0], 2)

        def function(x):
            return torch.cond(x.sum() > 0, scale, lambda x: x.float(), (x,))

        self.assert_matches_eager(function, torch.arange(3), torch.arange(5))

    def test_pow_of_an_integer_tensor_is_a_float(self):
        self.assert_matches_eager(
            lambda x: x * math.pow(x.sum(), 2), torch.arange(3), -torch.arange(5)
        )


if __name__ == "__main__":
    run_tests()
