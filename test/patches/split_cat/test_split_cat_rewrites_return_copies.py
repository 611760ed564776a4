# Owner(s): ["module: inductor"]

from helpers import PreGradChecks

import torch
from torch._dynamo.utils import counters
from torch._inductor import config
from torch._inductor.fx_passes.pre_grad import pre_grad_passes
from torch.testing._internal.common_utils import run_tests, TestCase


# A pass, with the counter that shows that it fired.
SPLIT_CAT = "split_cat_pass", "scmerge_cat_removed"
MUTATE_CAT = ("mutate_cat_pass",) * 2
SPLIT_THEN_CAT = [SPLIT_CAT, MUTATE_CAT]


class TestSplitCatRewritesReturnCopies(PreGradChecks, TestCase):
    def test_cat_is_a_copy(self):
        def f(x):
            return torch.cat(x.split(2, 1), 1).mul_(3) - x

        for which in SPLIT_THEN_CAT:
            self.check(which, f, (3, 6))
            self.check(which, lambda x: torch.cat(x.split(2, 1)[1:], 1), (3, 6))

    def test_channels_last(self):
        for which in SPLIT_THEN_CAT:
            x = torch.randn(2, 6, 3, 3).contiguous(memory_format=torch.channels_last)
            self.check(which, lambda x: torch.cat(x.split(2, 1)[:2], 1), x)

    def test_out(self):
        def f(x):
            pieces, out = torch.split(x, [2, 2, 2], dim=0), torch.zeros(6)
            torch.cat(pieces, dim=0, out=out)
            return out

        for which in SPLIT_THEN_CAT:
            self.check(which, f, (6,), fires=0, normalize=False)

    def test_empty_sections(self):
        def f(x):
            p = x.split([0, 2, 0, 1, 3, 0])
            return torch.cat(p[1:4]) + p[4] + p[5].sum()

        for which in SPLIT_THEN_CAT:
            self.check(which, f, (6,))

    def test_reshaped_in_place(self):
        def f(x):
            a, b = x.split(2)
            first = torch.cat([a, b])
            a.t_()
            return first + torch.cat([a, b])

        def cat_is_reshaped(x):
            return torch.cat(x.split(2, -1), -1).unsqueeze_(0)

        self.check(MUTATE_CAT, f, (4, 2), fires=0)
        self.check(SPLIT_CAT, cat_is_reshaped, (2, 4), fires=0)

    def test_base_that_needs_grad_is_written_later(self):
        def f(x):
            base = x * 2
            half, _ = base.split(2)
            joined = torch.cat(half.split(1, 1), 1)
            base.relu_()
            return joined

        x = torch.randn(4, 3, requires_grad=True)
        options = {"normalization_pass": {}, SPLIT_CAT[0]: {}}
        counters.clear()
        with config.patch(pre_grad_fusion_options=options):
            got = torch.compile(f, backend=pre_grad_passes, fullgraph=True)(x)
        self.assertEqual(counters["inductor"][SPLIT_CAT[1]], 1)
        self.assertEqual(got, f(x))
        self.assertEqual(*(torch.autograd.grad(y.sum(), x) for y in (got, f(x))))


if __name__ == "__main__":
    run_tests()
