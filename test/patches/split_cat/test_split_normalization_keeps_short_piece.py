# Owner(s): ["module: inductor"]

from helpers import PostGradChecks

from torch.testing._internal.common_utils import run_tests, TestCase


class TestSplitNormalizationKeepsShortPiece(PostGradChecks, TestCase):
    def test_short_last_piece(self):
        self.check(
            "normalization_aten_pass", lambda x: [p + 1 for p in x.split(4)], (10,)
        )


if __name__ == "__main__":
    run_tests()
