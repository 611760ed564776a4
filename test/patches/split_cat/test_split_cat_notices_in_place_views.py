# Owner(s): ["module: inductor"]

from helpers import PreGradChecks

import torch
from torch.testing._internal.common_utils import run_tests, TestCase


# A pass, with the counter that shows that it fired.
NORMALIZE = ("normalization_pass",) * 2
ONE_PIECE = ("remove_split_with_size_one_pass",) * 2


class TestSplitCatNoticesInPlaceViews(PreGradChecks, TestCase):
    def test_cat_is_reshaped_later(self):
        def f(x, y):
            return torch.cat([x, y], -1).unsqueeze_(0)

        self.check(NORMALIZE, f, (2, 4), (2, 4), fires=0)

    def test_piece_is_reshaped_later(self):
        def f(x):
            (piece,) = x.split(5)
            return piece.unsqueeze_(0) + x.ndim + x.sum(0)

        self.check(ONE_PIECE, f, (3, 2), fires=0)
        self.check(ONE_PIECE, lambda x: x.split(5)[0] * 2, (3, 2))


if __name__ == "__main__":
    run_tests()
