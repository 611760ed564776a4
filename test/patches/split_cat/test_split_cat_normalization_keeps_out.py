# Owner(s): ["module: inductor"]

import torch
from torch._dynamo.utils import counters
from torch._inductor import config
from torch._inductor.fx_passes.pre_grad import pre_grad_passes
from torch.testing._internal.common_utils import run_tests, TestCase


# A pass, with the counter that shows that it fired.
NORMALIZE = ("normalization_pass",) * 2


class TestSplitCatNormalizationKeepsOut(TestCase):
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

    def test_cat(self):
        def f(x):
            out = torch.zeros(12)
            torch.cat([x, x], dim=0, out=out)
            return out

        self.check(NORMALIZE, f, (6,), fires=0)

    def test_stack(self):
        def f(x):
            out = torch.zeros(2, 6)
            torch.stack([x, x], dim=0, out=out)
            return out

        self.check(NORMALIZE, f, (6,), fires=0)

    def test_clamp(self):
        def f(x):
            out = torch.zeros(6)
            torch.clamp(x, 0.5, 1, out=out)
            return out

        self.check(NORMALIZE, f, (6,), fires=0)

    def test_without_out(self):
        self.check(NORMALIZE, lambda x: torch.cat([x, x], -1), (6,))


if __name__ == "__main__":
    run_tests()
