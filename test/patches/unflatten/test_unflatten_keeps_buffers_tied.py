# Owner(s): ["oncall: export"]
from helpers import Accumulator

import torch
from torch.export import export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


class Reader(Accumulator):
    def forward(self, x):
        return x - self.total


def sharing(first, second):
    total = torch.zeros(3)
    return torch.nn.Sequential(Reader(total, first), Accumulator(total, second))


class TestUnflattenKeepsBuffersTied(TestCase):
    def check(self, *persistent):
        ep = export(sharing(*persistent), (torch.ones(3),))
        module, eager = unflatten(ep), sharing(*persistent)
        for x in torch.randn(3, 3):
            self.assertEqual(module(x), eager(x))
        self.assertEqual(module.state_dict(), eager.state_dict())
        self.assertEqual(ep.constants["1.total"], torch.zeros(3))

    def test_non_persistent_under_both_names(self):
        self.check(False, False)

    def test_persistent_under_one_name(self):
        self.check(True, False)


if __name__ == "__main__":
    run_tests()
