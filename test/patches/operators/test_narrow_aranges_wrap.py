# Owner(s): ["module: inductor"]


import torch
from torch.testing._internal.common_utils import run_tests, TestCase


class TestNarrowArangesWrap(TestCase):
    def test_matches_eager(self):
        def function(x):
            steps = torch.arange(x.shape[0])
            return (
                (steps * 5).byte().int(),
                (steps * 999).short().long(),
                (steps - 5).bool().int(),
                (torch.arange(x.shape[0], dtype=torch.int8) * 5).float(),
                (steps * 7).char() // 3,
                (steps * 7).byte().clamp(max=100),
                x[(steps * 5).byte().long() % 83],
            )

        x = torch.arange(83.0)
        self.assertEqual(torch.compile(function, fullgraph=True)(x), function(x))


if __name__ == "__main__":
    run_tests()
