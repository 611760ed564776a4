# Owner(s): ["module: inductor"]

from helpers import package

import torch
from torch.testing._internal.common_utils import run_tests, TestCase


class Model(torch.nn.Module):
    def __init__(self, count):
        super().__init__()
        self.layer = torch.nn.Linear(19, 3)
        self.norm = torch.nn.BatchNorm1d(3).eval()
        self.norm.running_mean.normal_()
        self.scale = torch.nn.Parameter(torch.randn(()))
        self.register_buffer("count", torch.tensor(count))
        self.register_buffer("order", torch.randperm(3))

    def forward(self, x):
        y = self.norm(self.layer(x)) * self.scale + torch.tensor([1.0, 2.0, 3.0])
        return y[:, self.order] + self.count.item()


class TestAotiKeepsSmallWeights(TestCase):
    @torch.no_grad()
    def test_full_update_replaces_every_weight(self):
        x, first, second = torch.randn(6, 19), Model(2), Model(5)
        compiled = package(torch.export.export(first, (x,)))
        self.assertEqual(compiled(x), first(x))
        weights = second.state_dict()
        del weights["norm.num_batches_tracked"]  # It is not read.
        self.assertEqual(sorted(compiled.get_constant_fqns()), sorted(weights))
        compiled.load_constants(weights, check_full_update=True)
        self.assertEqual(compiled(x), second(x))


if __name__ == "__main__":
    run_tests()
