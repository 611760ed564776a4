# Owner(s): ["oncall: export"]
import torch
from torch import nn
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class Model(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.energy = nn.Sequential(nn.Linear(3, 4), nn.Tanh())

    def forward(self, x):
        return self.function(self.energy, x)


class TestStrictExportTracesAutograd(TestCase):
    def check(self, function):
        model, example = Model(function), torch.ones(4, 3)
        ep = export(model, (example,), dynamic_shapes=({0: Dim.DYNAMIC},), strict=True)
        self.assertFalse(example.requires_grad)
        x = torch.linspace(-1, 2, 15).view(5, 3)
        self.assertEqual(ep.module()(x), model(x))

    def test_energy_beside_its_forces(self):
        def function(energy, x):
            total = energy(x.requires_grad_()).sum()
            return total, -torch.autograd.grad(total, x)[0]

        self.check(function)

    def test_second_derivative(self):
        def function(energy, x):
            x = x.detach().requires_grad_()
            (slope,) = torch.autograd.grad(energy(x).sum(), x, create_graph=True)
            return torch.autograd.grad(slope.sum(), x, create_graph=True)[0]

        self.check(function)

    def test_func_grad_of_a_submodule(self):
        self.check(lambda energy, x: torch.func.grad(lambda v: energy(v).sum())(x))


if __name__ == "__main__":
    run_tests()
