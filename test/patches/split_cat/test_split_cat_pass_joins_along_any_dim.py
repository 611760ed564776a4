# Owner(s): ["module: inductor"]
import itertools

from helpers import PreGradChecks

import torch
from torch.testing._internal.common_utils import run_tests, TestCase


# A pass, with the counter that shows that it fired.
SPLIT_CAT = "split_cat_pass", "scmerge_cat_removed"
UNBIND_STACK = "unbind_stack_pass", "scmerge_cat_removed"


class TestSplitCatPassJoinsAlongAnyDim(PreGradChecks, TestCase):
    def test_every_pair_of_dims(self):
        cases = [
            (SPLIT_CAT, torch.cat, False),
            (SPLIT_CAT, torch.stack, False),
            (UNBIND_STACK, torch.cat, True),
        ]
        for (which, join, unbind), cut_dim, dim in itertools.product(
            cases, (0, -1), (0, -1)
        ):

            def f(x, join=join, unbind=unbind, cut_dim=cut_dim, dim=dim):
                if unbind:
                    pieces = torch.unbind(x, dim=cut_dim)
                else:
                    pieces = torch.split(x, [2, 2], dim=cut_dim)
                other = torch.ones(pieces[0].shape)
                return join([*pieces, other] if dim else pieces, dim=dim)

            self.check(which, f, (4, 3, 4), normalize=cut_dim == dim)

    def test_other_input_of_another_size(self):
        self.check(
            SPLIT_CAT, lambda x, y: torch.cat([y, *x.split(2, 1)]), (3, 4), (1, 2)
        )


if __name__ == "__main__":
    run_tests()
