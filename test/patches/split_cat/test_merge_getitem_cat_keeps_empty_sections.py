# Owner(s): ["module: inductor"]

from helpers import PreGradChecks

import torch
from torch.testing._internal.common_utils import run_tests, TestCase


# A pass, with the counter that shows that it fired.
MERGE_GETITEM = ("merge_getitem_cat_pass",) * 2


class TestMergeGetitemCatKeepsEmptySections(PreGradChecks, TestCase):
    def test_empty_sections(self):
        def f(x):
            p = x.split([0, 2, 0, 1, 3, 0])
            return torch.cat(p[1:4]) + p[4] + p[5].sum()

        self.check(MERGE_GETITEM, f, (6,))

    def test_cat_is_a_copy(self):
        def f(x):
            return torch.cat(x.split(2, 1), 1).mul_(3) - x

        self.check(MERGE_GETITEM, f, (3, 6))
        self.check(MERGE_GETITEM, lambda x: torch.cat(x.split(2, 1)[1:], 1), (3, 6))

    def test_channels_last(self):
        x = torch.randn(2, 6, 3, 3).contiguous(memory_format=torch.channels_last)
        self.check(MERGE_GETITEM, lambda x: torch.cat(x.split(2, 1)[:2], 1), x)

    def test_out(self):
        def f(x):
            pieces, out = torch.split(x, [2, 2, 2], dim=0), torch.zeros(6)
            torch.cat(pieces, dim=0, out=out)
            return out

        self.check(MERGE_GETITEM, f, (6,), fires=0, normalize=False)


if __name__ == "__main__":
    run_tests()
