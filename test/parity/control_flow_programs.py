"""Control flow, gradients and conversions that are right on stock torch."""

from parity_programs import Function, program, run_exported, saved_and_loaded

import torch
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.export import Dim


@program(
    "export",
    "control_flow_closes_over_numbers",
    "control_flow_holds_effects",
    "control_flow_reads_aliased_inputs",
    "scan_keeps_carries_apart",
)
def decompose_control_flow_over_a_size():
    def forward(self, x):
        rows, step = x.shape[0], torch.zeros(())
        y = torch.cond(x.sum() > 0, lambda v: v * rows, lambda v: v + rows, (x,))
        y = map_rows(lambda row: row + x.sum(0), y)
        _, y = torch.while_loop(
            lambda i, v: i < 2, lambda i, v: (i + 1, v.sin() + x), (step, y)
        )
        return scan(lambda carry, row: (carry + row, carry * row), x.sum(0), y)

    return run_exported(
        Function(forward),
        lambda ep: saved_and_loaded(ep.run_decompositions({})),
        dynamic_shapes=({0: Dim.AUTO},),
    )


@program("export", "control_flow_holds_effects")
def decompose_inverse_beside_unused_branch():
    def forward(self, x):
        torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return torch.linalg.inv(x.T @ x + torch.eye(4))

    return run_exported(Function(forward), lambda ep: ep.run_decompositions({}))


@program("export", "export_traces_gradients")
def export_gradient_of_saved_inputs():
    def forward(self, x):
        x = x.detach().requires_grad_()
        (slope,) = torch.autograd.grad(x.sin().sum(), x)
        return torch.vmap(self.linear)(slope)

    return run_exported(Function(forward, linear=nn.Linear(4, 4)))


@program(
    "export", "export_skips_idle_module_conversion", "strict_export_traces_autograd"
)
def strict_export_of_methods_and_flags():
    def forward(self, x):
        return self.linear.forward(x.requires_grad_(False).to(torch.float32))

    return run_exported(Function(forward, linear=nn.Linear(4, 4)), strict=True)


@program("export", "export_skips_idle_module_conversion")
def export_conversion_of_buffers():
    def forward(self, x):
        return self.norm.to(x.dtype)(x)

    norm = nn.BatchNorm1d(4, affine=False).eval()
    return run_exported(Function(forward, norm=norm))
