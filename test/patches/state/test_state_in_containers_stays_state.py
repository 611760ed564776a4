# Owner(s): ["oncall: export"]
import warnings
from types import SimpleNamespace

from helpers import save_and_load, Stateful, three_calls

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class Listed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 2)
        self.register_buffer("total", torch.zeros(2))
        self.parts = {"affine": (self.layer.weight, self.layer.bias)}
        self.totals = [self.total]

    def forward(self, x):
        self.totals[0].add_(x)
        weight, bias = self.parts["affine"]
        return weight @ (x + self.total) + bias, bias


class TestStateInContainersStaysState(TestCase):
    def test_loaded_program_follows_its_state_dict(self):
        ep = export(Listed(), (torch.ones(2),))
        self.assertEqual(ep.constants, {})
        module, eager = save_and_load(ep.run_decompositions({})).module(), Listed()
        module.load_state_dict(eager.state_dict())
        for x in torch.randn(3, 2):
            self.assertEqual(module(x), eager(x))

    def test_writes_beside_an_assignment_to_an_attribute(self):
        def step(m, x):
            m.last = x
            return m.cache.keys.mul_(2).to(x.device).add_(x) * 2

        def make():
            model = Stateful(step)
            model.cache = SimpleNamespace(keys=model.a)
            return model

        with warnings.catch_warnings():
            warnings.filterwarnings("error", "The exported program does not keep")
            module = export(make(), (torch.ones(2, 2),)).module()
        self.assertEqual(three_calls(module), three_calls(make()))

    def test_gradients(self):
        module = export(Listed(), (torch.ones(2),)).module()
        module(torch.ones(2))[0].sum().backward()
        self.assertEqual(module.layer.weight.grad, torch.full((2, 2), 2.0))
        self.assertEqual(module.layer.bias.grad, torch.ones(2))


if __name__ == "__main__":
    run_tests()
