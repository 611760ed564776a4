# Owner(s): ["oncall: export"]

from helpers import package, SizeChecks

import torch
import torch.nn.functional as F
from torch.testing._internal.common_utils import run_tests, TestCase


class TestSlicesPastTheEndNeedNoGuard(SizeChecks, TestCase):
    def test_trimmed_to_the_input(self):
        def function(x):
            code = F.conv1d(x, torch.ones(1, 1, 2), stride=2)
            decoded = F.conv_transpose1d(code, torch.ones(1, 1, 2), stride=2)
            return decoded[..., : x.shape[-1]].mean(-1)

        self.check(function, [[2]], [(2, 1, 12)], [(2, 1, 7)], [(2, 1, 4)])

    def test_package(self):
        def function(x):
            return x[: x.shape[0] // 2 * 2].sin()[: x.shape[0]].cos()

        compiled = package(self.check(function, [[0]], [(12,)]))
        for x in (torch.randn(7), torch.randn(4)):
            self.assertEqual(compiled(x), function(x))

    def test_up_to_the_larger_size(self):
        def function(a, b):
            return a[: max(a.shape[0], b.shape[0])].mean()

        self.check(function, [[0], [0]], [(5,), (3,)], [(3,), (7,)])

    def test_bound_that_may_lie_inside(self):
        ep = self.check(lambda x: x[:6].mean(), [[0]], [(4,)], [(5,)])
        with self.assertRaisesRegex(AssertionError, "Guard failed"):
            ep.module()(torch.randn(9))


if __name__ == "__main__":
    run_tests()
