# Owner(s): ["module: inductor"]
from helpers import package

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class BothEnds(torch.nn.Module):
    def forward(self, x, count):
        n = count.item()
        return x[:, :n] * 2, x[:, n:] * 3, x[:n:2, 1:] + 1


class TestDataDependentSliceCompiles(TestCase):
    def test_bound_left_out(self):
        x = torch.randn(5, 4)
        compiled = package(export(BothEnds(), (x, torch.tensor(2))))
        for count in torch.tensor([0, 1, 3, -1, 9]):
            self.assertEqual(compiled(x, count), BothEnds()(x, count))


if __name__ == "__main__":
    run_tests()
