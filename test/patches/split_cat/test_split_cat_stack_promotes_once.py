# Owner(s): ["module: inductor"]

from helpers import PreGradChecks

import torch
from torch.testing._internal.common_utils import run_tests, TestCase


# A pass, with the counter that shows that it fired.
SPLIT_CAT = "split_cat_pass", "scmerge_cat_removed"


class TestSplitCatStackPromotesOnce(PreGradChecks, TestCase):
    def test_stack_promotes_once(self):
        def f(x, whole, half):
            return torch.stack([whole, half, *x.split(1)])

        self.check(SPLIT_CAT, f, (2,), torch.tensor([4099]), torch.ones(1).half())


if __name__ == "__main__":
    run_tests()
