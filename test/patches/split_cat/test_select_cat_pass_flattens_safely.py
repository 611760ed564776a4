# Owner(s): ["module: inductor"]

from helpers import PostGradChecks

import torch
from torch.testing._internal.common_utils import run_tests, TestCase


class TestSelectCatPassFlattensSafely(PostGradChecks, TestCase):
    def test_select_cat(self):
        def f(x):
            return torch.cat([x[:, i] for i in range(3)], 1)

        def shuffled(x):
            return torch.cat([x[:, i] for i in (0, 2, 1)], 1)

        name = "select_cat_aten_pass"
        self.check(name, f, (2, 3, 4))
        self.check(name, f, (2, 4, 4), fires=0)
        self.check(name, shuffled, (2, 3, 4), fires=0)

    def test_select_cat_with_a_dynamic_batch(self):
        def f(x):
            torch._check(x.shape[1] == 3)
            return torch.cat([x[:, i] for i in range(3)], 1)

        self.check("select_cat_aten_pass", f, (2, 3, 4), dynamic=True)


if __name__ == "__main__":
    run_tests()
