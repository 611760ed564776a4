# Owner(s): ["oncall: export"]

from helpers import SizeChecks

import torch.nn.functional as F
from torch.export import Dim
from torch.testing._internal.common_utils import run_tests, TestCase


class TestNamedDimsAcceptRounding(SizeChecks, TestCase):
    def test_trimmed_to_a_multiple(self):
        def function(x):
            return x[: x.shape[0] // 3 * 3].sum(0)

        calls = [(10, 2)], [(3, 2)], [(11, 2)], [(12, 2)]
        self.check(function, [[0]], *calls, dim=Dim("n", min=3, max=99))

    def test_padded_to_a_multiple(self):
        def function(x):
            length = x.shape[1]
            windows = F.pad(x, (0, (4 - length % 4) % 4)).view(2, -1, 4)
            return windows.softmax(2).sum(1)

        calls = [(2, 10)], [(2, 3)], [(2, 8)], [(2, 13)]
        for strict in (False, True):
            self.check(function, [[1]], *calls, dim=Dim("n", max=99), strict=strict)

    def test_guard_that_one_remainder_breaks(self):
        def function(x):
            return x * 2 if x.shape[0] // 5 * 5 + 3 >= x.shape[0] else x

        with self.assertRaisesRegex(RuntimeError, "Constraints violated"):
            self.check(function, [[0]], [(11,)], dim=Dim("n", max=99))


if __name__ == "__main__":
    run_tests()
