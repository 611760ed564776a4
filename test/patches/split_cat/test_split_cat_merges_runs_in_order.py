# Owner(s): ["module: inductor"]
import itertools

from helpers import PreGradChecks

import torch
from torch._dynamo.utils import counters
from torch._inductor import config
from torch._inductor.fx_passes.pre_grad import pre_grad_passes
from torch.testing._internal.common_utils import run_tests, TestCase


# A pass, with the counter that shows that it fired.
TO_SLICES = ("split_cat_to_slices_pass",) * 2
UNBIND_TO_VIEW = ("unbind_cat_to_view_pass",) * 2
STACK_TO_CATS = ("split_stack_to_cats_pass",) * 2
STACK_TO_SLICES = ("unbind_stack_to_slices_pass",) * 2
MOVE_RESHAPE = ("move_reshape_out_of_split_stack_pass",) * 2


class TestSplitCatMergesRunsInOrder(PreGradChecks, TestCase):
    def test_order_of_pieces(self):
        def f(x, y):
            a, b = x.unbind(0), y.unbind(0)
            return torch.cat([a[2], a[0], a[1], b[1], y[0], b[2], a[0]])

        self.check(UNBIND_TO_VIEW, f, (3, 2), (3, 2))
        self.check(
            UNBIND_TO_VIEW, lambda x: torch.cat(x.unbind(0)[::-1]), (3, 2), fires=0
        )

    def test_every_pair_of_dims(self):
        cases = [
            (TO_SLICES, torch.cat, False),
            (STACK_TO_CATS, torch.stack, False),
            (UNBIND_TO_VIEW, torch.cat, True),
            (STACK_TO_SLICES, torch.stack, True),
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

    def test_reshaped_pieces(self):
        for dim in range(3):

            def f(x, y, dim=dim):
                return torch.stack([y, *(p.reshape(3, 4) for p in x.split(2, 1))], dim)

            self.check(MOVE_RESHAPE, f, (6, 6), (3, 4))

    def test_cat_is_a_copy(self):
        def f(x):
            return torch.cat(x.split(2, 1), 1).mul_(3) - x

        self.check(TO_SLICES, f, (3, 6))
        self.check(TO_SLICES, lambda x: torch.cat(x.split(2, 1)[1:], 1), (3, 6))

    def test_channels_last(self):
        x = torch.randn(2, 6, 3, 3).contiguous(memory_format=torch.channels_last)
        self.check(TO_SLICES, lambda x: torch.cat(x.split(2, 1)[:2], 1), x)

    def test_empty_sections(self):
        def f(x):
            p = x.split([0, 2, 0, 1, 3, 0])
            return torch.cat(p[1:4]) + p[4] + p[5].sum()

        self.check(TO_SLICES, f, (6,))

    def test_out(self):
        def f(x):
            pieces, out = torch.split(x, [2, 2, 2], dim=0), torch.zeros(6)
            torch.cat(pieces, dim=0, out=out)
            return out

        self.check(TO_SLICES, f, (6,), fires=0, normalize=False)

    def test_base_that_needs_grad_is_written_later(self):
        def f(x):
            base = x * 2
            a, b, c = base.split([1, 2, 1])
            joined = torch.cat([a, a, b, c])
            base.relu_()
            return joined

        x = torch.randn(4, 3, requires_grad=True)
        options = {"normalization_pass": {}, TO_SLICES[0]: {"threshold_to_cat": 2}}
        counters.clear()
        with config.patch(pre_grad_fusion_options=options):
            got = torch.compile(f, backend=pre_grad_passes, fullgraph=True)(x)
        self.assertEqual(counters["inductor"][TO_SLICES[1]], 1)
        self.assertEqual(got, f(x))
        self.assertEqual(*(torch.autograd.grad(y.sum(), x) for y in (got, f(x))))


if __name__ == "__main__":
    run_tests()
