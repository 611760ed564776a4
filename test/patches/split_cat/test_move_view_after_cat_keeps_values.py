# Owner(s): ["module: inductor"]

from helpers import PostGradChecks

import torch
from torch.testing._internal.common_utils import run_tests, TestCase


class TestMoveViewAfterCatKeepsValues(PostGradChecks, TestCase):
    def test_views_move_after_the_cat(self):
        name = "move_view_after_cat_aten_pass"
        for split_dim, cat_dim in [(0, 0), (0, 1), (1, 0), (2, 1), (0, 2)]:

            def f(x, split_dim=split_dim, cat_dim=cat_dim):
                views = [p.view(2, 1, 2, 2) for p in x.split(2, split_dim)]
                return torch.cat(views, cat_dim)

            shape = [2, 2, 2]
            shape[split_dim] = 6
            self.check(name, f, shape)

    def test_views_of_uneven_pieces(self):
        def f(x):
            return torch.cat([p.view(3, -1, 2) for p in x.split([2, 6], 1)], 1)

        self.check("move_view_after_cat_aten_pass", f, (3, 8))

    def test_views_of_two_splits(self):
        def f(x, y):
            return torch.cat([x.split(2)[0].view(-1), y.split(2)[1].view(-1)])

        self.check("move_view_after_cat_aten_pass", f, (4, 3), (4, 3), fires=0)


if __name__ == "__main__":
    run_tests()
