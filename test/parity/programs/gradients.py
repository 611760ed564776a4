from harness import (
    Model,
    program,
    run_exported,
)

import torch
from torch import nn


@program("export", "export_traces_gradients")
def export_gradient_of_saved_inputs():
    def forward(self, x):
        x = x.detach().requires_grad_()
        (slope,) = torch.autograd.grad(x.sin().sum(), x)
        return torch.vmap(self.linear)(slope)

    return run_exported(Model(forward, linear=nn.Linear(4, 4)))
