"""Exported scans that are right on stock torch."""

from parity_programs import Function, OTHER, program, X

import torch
from torch._higher_order_ops.scan import scan
from torch.export import export


def running_product():
    def forward(self, x):
        return scan(lambda carry, row: (carry * row, carry + row), x[0].cos(), x)

    return export(Function(forward), (X,)).module()


@program("export", "scan_runs_without_tracing")
def differentiate_exported_scan():
    module, x = running_product(), OTHER.clone().requires_grad_()
    return lambda: (torch.autograd.grad(module(x)[1].sum(), x), module)


@program("export", "exported_scan_compiles")
def export_static_scan_again():
    module = running_product()

    def step():
        ep = export(module, (X,), strict=True)
        return ep.module()(OTHER), ep.graph_module

    return step
