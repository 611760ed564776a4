# Owner(s): ["module: inductor"]

import torch
from torch._dynamo.utils import counters
from torch._inductor import config
from torch._inductor.fx_passes.pre_grad import pre_grad_passes
from torch.testing._internal.common_utils import run_tests, TestCase


# A pass, with the counter that shows that it fired.
NORMALIZE = ("normalization_pass",) * 2
ONE_PIECE = ("remove_split_with_size_one_pass",) * 2


class TestSplitCatNoticesInPlaceViews(TestCase):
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
