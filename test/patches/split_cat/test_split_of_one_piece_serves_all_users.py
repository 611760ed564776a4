# Owner(s): ["module: inductor"]
import torch
from torch._inductor.fx_passes.split_cat import PRE_GRAD_PATTERNS
from torch.testing._internal.common_utils import run_tests, TestCase


class TestSplitOfOnePieceServesAllUsers(TestCase):
    def check(self, use, removed):
        gm, x = (
            torch.fx.symbolic_trace(lambda x: use(torch.split(x, 5))),
            torch.randn(3, 2),
        )
        (split,) = gm.graph.find_nodes(op="call_function", target=torch.split)
        split.meta["example_value"] = x.split(5)
        PRE_GRAD_PATTERNS["remove_split_with_size_one_pass"].apply(gm.graph)
        gm.recompile()
        self.assertEqual(gm(x), use(x.split(5)))
        self.assertEqual(split not in gm.graph.nodes, removed)

    def test_piece_is_taken_once(self):
        self.check(lambda pieces: pieces[0] * 2, removed=True)

    def test_piece_is_taken_twice(self):
        self.check(lambda pieces: pieces[0].sin() + pieces[0].cos(), removed=True)

    def test_tuple_is_used_whole(self):
        self.check(lambda pieces: torch.stack(pieces) * 2, removed=False)


if __name__ == "__main__":
    run_tests()
