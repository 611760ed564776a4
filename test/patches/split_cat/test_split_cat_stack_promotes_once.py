# Owner(s): ["module: inductor"]

import torch
from torch._dynamo.utils import counters
from torch._inductor import config
from torch._inductor.fx_passes.pre_grad import pre_grad_passes
from torch.testing._internal.common_utils import run_tests, TestCase


# A pass, with the counter that shows that it fired.
SPLIT_CAT = "split_cat_pass", "scmerge_cat_removed"


class TestSplitCatStackPromotesOnce(TestCase):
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

    def test_stack_promotes_once(self):
        def f(x, whole, half):
            return torch.stack([whole, half, *x.split(1)])

        self.check(SPLIT_CAT, f, (2,), torch.tensor([4099]), torch.ones(1).half())


if __name__ == "__main__":
    run_tests()
