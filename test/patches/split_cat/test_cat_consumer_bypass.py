# Owner(s): ["module: inductor"]
import itertools

from helpers import rewritten

import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters
from torch._inductor import config, metrics
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_utils import run_tests, TestCase


def wide_pair(dtype=torch.float64):
    return torch.randn(128, 200, dtype=dtype), torch.randn(128, 300, dtype=dtype)


class TestCatConsumerBypass(TestCase):
    def check(self, f, *args, **expected_ops):
        got, ops = rewritten(f, *args)
        self.assertEqual(got, f(*args))
        self.assertEqual({name: ops[name] for name in expected_ops}, expected_ops)

    def test_linear(self):
        def f(a, b, weight, bias):
            return F.linear(torch.cat([a, b], -1), weight, bias)

        a, b = wide_pair()
        weight, bias = torch.randn(4, 500).double(), torch.randn(4).double()
        self.check(f, a, b, weight, bias, cat=0, addmm=2)
        self.check(f, a.view(2, 64, -1), b.view(2, 64, -1), weight, bias, cat=0)

    def test_cat_as_the_right_factor(self):
        w = torch.randn(3, 500).double()
        self.check(lambda a, b: w @ torch.cat([a.t(), b.t()]), *wide_pair(), cat=0)

    def test_rows_are_joined_after_the_matmul(self):
        w = torch.randn(128, 3).double()
        self.check(lambda a, b: torch.cat([a.t(), b.t()]) @ w, *wide_pair(), mm=2)

    def test_batched_matmul_operator(self):
        def f(a, b, w):
            return torch.cat([a, b], -1) @ w

        for batch in [(2,), (2, 4)]:
            a, b = (t.view(*batch, -1, t.shape[1]) for t in wide_pair())
            w = torch.randn(*batch, 500, 3).double()
            self.check(f, a, b, w, cat=0, bmm=1, baddbmm=1)

    def test_broadcast_cat_is_kept(self):
        def f(a, b):
            return torch.cat([a, b], 1).expand(3, 5).sum(0)

        self.check(f, torch.randn(1, 2), torch.randn(1, 3), sum=1)

    def test_reductions(self):
        def f(a, b):
            return [
                getattr(torch.cat([a, b], 1), name)(dims, keepdim=keepdim)
                for name, dims, keepdim in cases
            ]

        names = ["sum", "mean", "amax", "amin"]
        cases = list(itertools.product(names, [1, (0, -2)], [False, True]))
        self.check(f, torch.randn(2, 3, 4), torch.randn(2, 5, 4), cat=0)
        cases = list(itertools.product(names, [0], [False]))
        self.check(f, torch.randn(2, 3, 4), torch.randn(2, 5, 4), cat=4, sum=2)

    def test_half_precision_is_rounded_at_the_cat(self):
        a = torch.tensor([[2048.0, 1.0]], dtype=torch.float16)
        self.check(lambda a, b: torch.cat([a + 1, b], 1).sum(1), a, -a, cat=1)

    def test_switches(self):
        def f(a, b):
            return torch.cat([a, b], 1).sum(1)

        for bypass, simplify, cats in [
            (False, True, 1),
            (False, False, 1),
            (True, False, 0),
        ]:
            with config.patch(
                cat_consumer_bypass=bypass, split_cat_simplification=simplify
            ):
                self.check(f, torch.randn(2, 3), torch.randn(2, 4), cat=cats)

    def test_only_on_cpu(self):
        from torch._inductor.fx_passes.cat_consumers import bypass_cats

        for device, cats in [("cpu", 0), ("cuda", 1)]:
            with FakeTensorMode():
                parts = [torch.empty(4, width, device=device) for width in (8, 9)]
                graph = make_fx(lambda parts: torch.cat(parts, 1).amax(1))(parts).graph
            bypass_cats(graph)
            found = graph.find_nodes(
                op="call_function", target=torch.ops.aten.cat.default
            )
            self.assertEqual(len(found), cats)

    def test_matmul_is_cut_up_only_if_that_pays_at_every_size(self):
        (a, b), w = wide_pair(), torch.randn(500, 4).double()
        for smallest, cats in [(2, 1), (100, 0)]:
            for tensor in (a, b):
                torch._dynamo.mark_dynamic(tensor, 0, min=smallest, max=1000)
            self.check(lambda a, b: torch.cat([a, b], 1) @ w, a, b, cat=cats)
            a, b = a.clone(), b.clone()

    def test_left_alone(self):
        def f(a, b, w):
            return torch.cat([a, b], 1) @ w

        def used_twice(a, b, w):
            joined = torch.cat([a, b], 1)
            return joined @ w, joined

        (a, b), w = wide_pair(), torch.randn(500, 4).double()
        self.check(used_twice, a, b, w, mm=1, addmm=0)
        self.check(f, a[:2], b[:2], w, cat=1)
        self.check(f, a, b, w.repeat(1, 200), cat=1)
        self.check(f, a.bfloat16(), b.bfloat16(), w.bfloat16(), cat=1)

    @config.patch(fx_graph_cache=False)
    def test_dot_interaction(self):
        def f(dense, sparse):
            features = torch.stack([dense, *sparse.split(16, 1)], 1)
            return features @ dense.unsqueeze(2)

        args = torch.randn(4, 16), torch.randn(4, 320)
        counters.clear()
        metrics.reset()
        self.assertEqual(torch.compile(f)(*args), f(*args))
        self.assertEqual(counters["inductor"]["scmerge_cat_bypassed"], 1)
        self.assertLessEqual(metrics.generated_kernel_count, 3)


if __name__ == "__main__":
    run_tests()
