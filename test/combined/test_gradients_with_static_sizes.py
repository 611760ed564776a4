"""Static sizes are also read back where export traces below autograd."""

import torch
from torch.export import export


class Forces(torch.nn.Module):
    def forward(self, x):
        x = x.detach().requires_grad_()
        orders = range(int(torch.tensor(x.shape).min()))
        energy = sum((x * order).tanh().sum() for order in orders)
        return torch.autograd.grad(energy, x)[0]


def test_loop_over_a_size_in_a_tensor():
    program = export(Forces(), (torch.ones(4, 3),)).module()
    x = torch.linspace(-1, 1, 12).view(4, 3)
    torch.testing.assert_close(program(x), Forces()(x))
