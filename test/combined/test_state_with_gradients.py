# Owner(s): ["oncall: export"]
"""A gradient in forward makes export trace again. The second trace keeps state too."""

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class CountedForce(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls = self.calls + 1
        return torch.func.grad(lambda t: t.exp().sum())(x) * self.calls


class TestStateWithGradients(TestCase):
    def test_assignment_beside_a_gradient(self):
        for strict in (False, True):
            module = export(CountedForce(), (torch.ones(2),), strict=strict).module()
            model = CountedForce()
            for x in torch.arange(6.0).view(3, 2):
                self.assertEqual(module(x), model(x))
            self.assertEqual(module.calls, 3)


if __name__ == "__main__":
    run_tests()
