# Owner(s): ["oncall: export"]

from helpers import SizeChecks

import torch
from torch.export import Dim
from torch.testing._internal.common_utils import run_tests, TestCase


class TestViewsRegroupDynamicSizes(SizeChecks, TestCase):
    def test_named_batch(self):
        calls = [[(rows, 6, 5)] for rows in (12, 2, 6, 7)]
        batch = Dim("batch", min=2, max=64)
        for strict in (False, True):
            self.check(
                lambda x: x.view(6, -1).cumsum(0),
                [[0]],
                *calls,
                strict=strict,
                dim=batch,
            )

    def test_sizes_that_are_equal_in_the_example(self):
        calls = [(4, 4)], [(2, 7)], [(1, 3)]
        self.check(lambda x: x.view(x.shape[::-1]).cumsum(0), [[0, 1]], *calls)

    def test_tensor_with_gaps(self):
        def function(x):
            y = x.clone()
            y[..., :2].view(4, -1, 2)[1].zero_()
            return y

        self.check(function, [[0]], [(8, 4, 3)], [(3, 4, 3)], [(1, 4, 3)])

    def test_inferred_size_of_one(self):
        calls = [(12, 3)], [(4, 3)], [(8, 3)]
        self.check(lambda x: x.reshape(-1, 12).sum(1), [[0]], *calls)
        self.check(lambda x: x.t().reshape(3, -1, 4).sum(1), [[0]], *calls)

    def test_guard_that_the_view_needs(self):
        ep = self.check(lambda x: x.view(4, -1), [[0]], [(8, 3)], [(4, 3)])
        with self.assertRaisesRegex(AssertionError, "Guard failed"):
            ep.module()(torch.randn(5, 3))

    def test_view_across_gaps_is_refused(self):
        with self.assertRaisesRegex((ValueError, RuntimeError), "view"):
            self.check(lambda x: x[..., :2].view(4, -1), [[0]], [(8, 4, 3)])


if __name__ == "__main__":
    run_tests()
