# Owner(s): ["oncall: export"]

from helpers import Function

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class TestNonStrictMaxTakesATensor(TestCase):
    def assert_matches_eager(self, function, example, other):
        shapes = ({0: Dim.DYNAMIC},)
        ep = export(Function(function), (example,), dynamic_shapes=shapes, strict=False)
        self.assertEqual(ep.module()(other), function(other), exact_dtype=True)

    def test_max_and_min_of_a_tensor(self):
        for row in ((), (1,)):
            self.assert_matches_eager(
                lambda x: (max(x), min(x)), torch.randn(3, *row), torch.randn(5, *row)
            )

    def test_nan_wins_only_if_it_comes_first(self):
        for other in ([1.0, torch.nan, 3.0], [torch.nan, 1.0, 3.0]):
            self.assert_matches_eager(
                lambda x: (max(x), min(x)), torch.randn(3), torch.tensor(other)
            )


if __name__ == "__main__":
    run_tests()
