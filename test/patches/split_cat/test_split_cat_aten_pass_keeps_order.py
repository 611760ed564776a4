# Owner(s): ["module: inductor"]

from helpers import PostGradChecks

import torch
from torch.testing._internal.common_utils import run_tests, TestCase


class TestSplitCatAtenPassKeepsOrder(PostGradChecks, TestCase):
    def test_runs_of_two_splits_interleave(self):
        def f(x, y):
            a, b = x.split(1, 1), y.split(2, 1)
            return torch.cat([*a[:3], *b, *a[3:]], 1)

        self.check("split_cat_aten_pass", f, (2, 7), (2, 5))

    def test_run_is_broken_by_another_tensor(self):
        def f(x, y):
            p = x.split(1, 1)
            return torch.cat([*p[:3], y, *p[3:], p[0]], 1)

        self.check("split_cat_aten_pass", f, (2, 6), (2, 2))

    def test_pieces_of_another_dim_or_op(self):
        def f(x, y):
            return torch.cat([*x.split(1, 1), *y.split(1, 0), y.max(0, True)[0]], 0)

        self.check("split_cat_aten_pass", f, (2, 3), (4, 1))

    def test_two_cats_read_the_pieces(self):
        def f(x):
            p = x.split(1)
            return torch.cat(p[1:]), torch.cat([p[0], p[1], p[3]])

        self.check("split_cat_aten_pass", f, (5, 2))


if __name__ == "__main__":
    run_tests()
