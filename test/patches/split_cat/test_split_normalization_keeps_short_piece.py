# Owner(s): ["module: inductor"]
from helpers import final_graph_backend

import torch
from torch._dynamo.utils import counters
from torch._inductor import config
from torch.testing._internal.common_utils import run_tests, TestCase


class TestSplitNormalizationKeepsShortPiece(TestCase):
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

    def test_short_last_piece(self):
        self.check(
            "normalization_aten_pass", lambda x: [p + 1 for p in x.split(4)], (10,)
        )


if __name__ == "__main__":
    run_tests()
