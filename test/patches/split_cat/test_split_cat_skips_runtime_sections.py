# Owner(s): ["module: inductor"]

import torch
from torch._dynamo.utils import counters
from torch._inductor import config
from torch._inductor.fx_passes.pre_grad import pre_grad_passes
from torch.testing._internal.common_utils import run_tests, TestCase


# A pass, with the counter that shows that it fired.
SPLIT_CAT = "split_cat_pass", "scmerge_cat_removed"
MERGE_GETITEM = ("merge_getitem_cat_pass",) * 2
MUTATE_CAT = ("mutate_cat_pass",) * 2
TO_SLICES = ("split_cat_to_slices_pass",) * 2
SPLIT_THEN_CAT = [SPLIT_CAT, MERGE_GETITEM, MUTATE_CAT, TO_SLICES]


class TestSplitCatSkipsRuntimeSections(TestCase):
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

    @torch._dynamo.config.patch(capture_scalar_outputs=True)
    def test_sizes_from_data(self):
        def f(x, sizes):
            return torch.cat(torch.split(x, sizes.tolist(), dim=0)[1:], dim=0)

        for which in SPLIT_THEN_CAT:
            self.check(which, f, (6, 2), torch.tensor([1, 2, 3]), fires=0)


if __name__ == "__main__":
    run_tests()
