# Owner(s): ["module: inductor"]
from helpers import final_graph_backend

import torch
from torch._dynamo.utils import counters
from torch._inductor import config
from torch.testing._internal.common_utils import run_tests, TestCase


class TestSelectCatPassFlattensSafely(TestCase):
    def check(self, name, f, *shapes, fires=1, dynamic=False):
        args = [torch.randn(shape) for shape in shapes]
        options = {"normalization_aten_pass": {}, name: {"threshold_to_cat": 3}}
        counters.clear()
        torch._dynamo.reset()
        with config.patch(post_grad_fusion_options=options, fx_graph_cache=False):
            with torch._functorch.config.patch(enable_autograd_cache=False):
                got = torch.compile(f, backend=final_graph_backend, dynamic=dynamic)(
                    *args
                )
        want = f(*args)
        for arg in args:
            arg.zero_()
        self.assertEqual(got, want)
        self.assertEqual(counters["inductor"][name], fires)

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
