# Owner(s): ["oncall: export"]
import torch
from torch.export import export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


class Shrinking(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([-8.0, 0.5, 4.0]))
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        with torch.no_grad():
            self.weight.mul_(0.5).clamp_(min=-1)
        self.total.add_(x)
        return x * self.weight + self.total


class TestFunctionalProgramsUpdateParameters(TestCase):
    def check(self, to_module):
        ep = export(torch.nn.Sequential(Shrinking()), (torch.ones(3),))
        module = to_module(ep.run_decompositions({}))
        eager = torch.nn.Sequential(Shrinking())
        for x in torch.randn(3, 3):
            self.assertEqual(module(x), eager(x))
            self.assertEqual(module.state_dict(), eager.state_dict())
        (weight,) = module.parameters()
        self.assertTrue(weight.is_leaf and weight.requires_grad)

    def test_module(self):
        self.check(lambda ep: ep.module())

    def test_unflatten(self):
        self.check(unflatten)

    def test_export_again(self):
        self.check(lambda ep: export(ep.module(), (torch.ones(3),)).module())


if __name__ == "__main__":
    run_tests()
