# Owner(s): ["module: inductor"]

from helpers import PreGradChecks

import torch
from torch.testing._internal.common_utils import run_tests, TestCase


# A pass, with the counter that shows that it fired.
SPLIT_CAT = "split_cat_pass", "scmerge_cat_removed"
MERGE_GETITEM = ("merge_getitem_cat_pass",) * 2
MUTATE_CAT = ("mutate_cat_pass",) * 2
TO_SLICES = ("split_cat_to_slices_pass",) * 2
SPLIT_THEN_CAT = [SPLIT_CAT, MERGE_GETITEM, MUTATE_CAT, TO_SLICES]


class TestSplitCatSkipsRuntimeSections(PreGradChecks, TestCase):
    @torch._dynamo.config.patch(capture_scalar_outputs=True)
    def test_sizes_from_data(self):
        def f(x, sizes):
            return torch.cat(torch.split(x, sizes.tolist(), dim=0)[1:], dim=0)

        for which in SPLIT_THEN_CAT:
            self.check(which, f, (6, 2), torch.tensor([1, 2, 3]), fires=0)


if __name__ == "__main__":
    run_tests()
