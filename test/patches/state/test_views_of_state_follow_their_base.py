# Owner(s): ["oncall: export"]

from helpers import save_and_load

import torch
from torch.export import export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


class Viewing(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([[1.0, 2.0], [3.0, 4.0]]))
        self.register_buffer("total", torch.zeros(2, 2))
        self.transposed, self.frozen = self.weight.t(), self.weight.detach()
        self.row = self.total[1]

    def forward(self, x):
        self.total.add_(x)
        y = x @ self.weight @ self.transposed
        return y + x @ self.frozen + self.row, self.frozen


class TestViewsOfStateFollowTheirBase(TestCase):
    def test_writes_and_state_dict(self):
        for strict in (False, True):
            ep = export(Viewing(), (torch.ones(2),), strict=strict)
            for program in (ep, ep.run_decompositions({})):
                module, eager = save_and_load(program).module(), Viewing()
                state = {name: torch.randn(2, 2) for name in ("weight", "total")}
                module.load_state_dict(state)
                eager.load_state_dict(state)
                for x in torch.randn(3, 2):
                    self.assertEqual(module(x), eager(x))

    def test_gradient(self):
        x = torch.tensor([1.0, -2.0])
        module, eager = unflatten(export(Viewing(), (x,))), Viewing()
        for model in (module, eager):
            model(x)[0].sum().backward()
        self.assertEqual(module.weight.grad, eager.weight.grad)


if __name__ == "__main__":
    run_tests()
