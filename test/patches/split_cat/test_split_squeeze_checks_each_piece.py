# Owner(s): ["module: inductor"]
import torch
from torch._inductor.fx_passes.split_cat import PRE_GRAD_PATTERNS
from torch.testing._internal.common_utils import run_tests, TestCase


class TestSplitSqueezeChecksEachPiece(TestCase):
    def check(self, use, unbinds):
        def f(x):
            pieces = torch.split(x, [1, 1], dim=0)
            return use(pieces[0], pieces[1])

        gm, x = torch.fx.symbolic_trace(f), torch.randn(2, 3, 1)
        PRE_GRAD_PATTERNS["split_cat_pass"].apply(gm.graph)
        gm.graph.lint()
        gm.recompile()
        self.assertEqual(gm(x), f(x))
        found = gm.graph.find_nodes(op="call_function", target=torch.unbind)
        self.assertEqual(len(found), unbinds)

    def test_first_squeeze_is_used_before_the_second(self):
        self.check(lambda a, b: torch.squeeze(b, 0).sin() + torch.squeeze(a, 0), 1)

    def test_piece_is_squeezed_twice(self):
        self.check(
            lambda a, b: (
                torch.squeeze(a, 0) + torch.squeeze(b, 0) * torch.squeeze(b, 0)
            ),
            0,
        )

    def test_piece_is_squeezed_along_another_dim(self):
        self.check(lambda a, b: torch.squeeze(a, 0) + torch.squeeze(b, 2), 0)

    def test_piece_is_unused(self):
        self.check(lambda a, b: torch.squeeze(a, 0), 0)


if __name__ == "__main__":
    run_tests()
