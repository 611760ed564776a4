# Owner(s): ["module: inductor"]
import itertools

import torch
from torch._dynamo.utils import counters
from torch._inductor import config
from torch._inductor.fx_passes.pre_grad import pre_grad_passes
from torch.testing._internal.common_utils import run_tests, TestCase


# Each pass, with the counter that shows that it fired.
SPLIT_CAT = "split_cat_pass", "scmerge_cat_removed"
UNBIND_STACK = "unbind_stack_pass", "scmerge_cat_removed"
MERGE_GETITEM = ("merge_getitem_cat_pass",) * 2
MUTATE_CAT = ("mutate_cat_pass",) * 2
TO_SLICES = ("split_cat_to_slices_pass",) * 2
UNBIND_TO_VIEW = ("unbind_cat_to_view_pass",) * 2
STACK_TO_CATS = ("split_stack_to_cats_pass",) * 2
STACK_TO_SLICES = ("unbind_stack_to_slices_pass",) * 2
MOVE_RESHAPE = ("move_reshape_out_of_split_stack_pass",) * 2
SPLIT_THEN_CAT = [SPLIT_CAT, MERGE_GETITEM, MUTATE_CAT, TO_SLICES]


class TestPreGradPasses(TestCase):
    def check(self, which, f, *args, fires=1, normalize=True):
        name, counter = which
        options = {name: {"threshold_to_cat": 2}}
        if normalize:
            options["normalization_pass"] = {}
        args = [torch.randn(a) if isinstance(a, tuple) else a for a in args]
        copies = [a.clone() for a in args]
        counters.clear()
        torch._dynamo.reset()
        with config.patch(pre_grad_fusion_options=options):
            got = torch.compile(f, backend=pre_grad_passes, fullgraph=True)(*args)
        want = f(*copies)
        for arg in args:
            arg.zero_()
        self.assertEqual(got, want, exact_dtype=True)
        self.assertEqual(got.stride(), want.stride())
        self.assertEqual(counters["inductor"][counter], fires, msg=name)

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
        def cat(x):
            pieces, out = x.split(2), torch.empty(6)
            torch.cat(pieces, dim=0, out=out)
            return out

        def stack_and_clamp(x):
            stacked, clamped = torch.zeros(3, 2), torch.zeros(3, 2)
            torch.stack(x.split(2), dim=0, out=stacked)
            torch.clamp(stacked, 0, 1, out=clamped)
            return clamped

        for which in SPLIT_THEN_CAT:
            self.check(which, cat, (6,), fires=0)
        self.check(SPLIT_CAT, stack_and_clamp, (6,), fires=0)

    def test_empty_sections(self):
        def f(x):
            p = x.split([0, 2, 0, 1, 3, 0])
            return torch.cat(p[1:4]) + p[4] + p[5].sum()

        for which in SPLIT_THEN_CAT:
            self.check(which, f, (6,))

    @torch._dynamo.config.patch(capture_scalar_outputs=True)
    def test_sizes_from_data(self):
        def f(x, sizes):
            return torch.cat(torch.split(x, sizes.tolist(), dim=0)[1:], dim=0)

        for which in SPLIT_THEN_CAT:
            self.check(which, f, (6, 2), torch.tensor([1, 2, 3]), fires=0)

    def test_every_pair_of_dims(self):
        cases = [
            (SPLIT_CAT, torch.cat, False),
            (SPLIT_CAT, torch.stack, False),
            (TO_SLICES, torch.cat, False),
            (STACK_TO_CATS, torch.stack, False),
            (UNBIND_STACK, torch.cat, True),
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

    def test_other_input_of_another_size(self):
        self.check(
            SPLIT_CAT, lambda x, y: torch.cat([y, *x.split(2, 1)]), (3, 4), (1, 2)
        )

    def test_stack_promotes_once(self):
        def f(x, whole, half):
            return torch.stack([whole, half, *x.split(1)])

        self.check(SPLIT_CAT, f, (2,), torch.tensor([4099]), torch.ones(1).half())

    def test_order_of_pieces(self):
        def f(x, y):
            a, b = x.unbind(0), y.unbind(0)
            return torch.cat([a[2], a[0], a[1], b[1], y[0], b[2], a[0]])

        self.check(UNBIND_TO_VIEW, f, (3, 2), (3, 2))
        self.check(
            UNBIND_TO_VIEW, lambda x: torch.cat(x.unbind(0)[::-1]), (3, 2), fires=0
        )

    def test_reshaped_pieces(self):
        for dim in range(3):

            def f(x, y, dim=dim):
                return torch.stack([y, *(p.reshape(3, 4) for p in x.split(2, 1))], dim)

            self.check(MOVE_RESHAPE, f, (6, 6), (3, 4))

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

    def test_split_into_one_piece(self):
        def f(x):
            (piece,) = x.split(5)
            return piece.unsqueeze_(0) + x.ndim + x.sum(0)

        which = ("remove_split_with_size_one_pass",) * 2
        self.check(which, f, (3, 2), fires=0)
        self.check(which, lambda x: x.split(5)[0] * 2, (3, 2))


if __name__ == "__main__":
    run_tests()
