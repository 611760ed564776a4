# Owner(s): ["module: inductor"]

from helpers import PreGradChecks

import torch
from torch.testing._internal.common_utils import run_tests, TestCase


# A pass, with the counter that shows that it fired.
NORMALIZE = ("normalization_pass",) * 2


class TestSplitCatNormalizationKeepsOut(PreGradChecks, TestCase):
    def test_cat(self):
        def f(x):
            out = torch.zeros(12)
            torch.cat([x, x], dim=0, out=out)
            return out

        self.check(NORMALIZE, f, (6,), fires=0)

    def test_stack(self):
        def f(x):
            out = torch.zeros(2, 6)
            torch.stack([x, x], dim=0, out=out)
            return out

        self.check(NORMALIZE, f, (6,), fires=0)

    def test_clamp(self):
        def f(x):
            out = torch.zeros(6)
            torch.clamp(x, 0.5, 1, out=out)
            return out

        self.check(NORMALIZE, f, (6,), fires=0)

    def test_without_out(self):
        self.check(NORMALIZE, lambda x: torch.cat([x, x], -1), (6,))


if __name__ == "__main__":
    run_tests()
