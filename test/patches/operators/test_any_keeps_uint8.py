# Owner(s): ["module: inductor"]


import torch
from torch.testing._internal.common_utils import run_tests, TestCase


class TestAnyKeepsUint8(TestCase):
    def test_matches_eager(self):
        def function(x):
            return x.any(), ~x.any(1), x.any((0, 1), True), x.all(0), x.char().any(1)

        x = torch.tensor([[0] * 20, [0, 7] * 10], dtype=torch.uint8)
        self.assertEqual(torch.compile(function, fullgraph=True)(x), function(x))


if __name__ == "__main__":
    run_tests()
