# Owner(s): ["module: inductor"]
from helpers import final_graph_backend

import torch
from torch._dynamo.utils import counters
from torch._inductor import config
from torch.testing._internal.common_utils import run_tests, TestCase


class TestSplitCatAtenPassKeepsOrder(TestCase):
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
