from harness import Model, program, run_exported

import torch
from torch._higher_order_ops.out_dtype import out_dtype


@program("tracer", "out_dtype_traces_with_promotion", "out_dtype_ignores_autocast")
def export_out_dtype():
    def forward(self, x):
        q = (x * 20).to(torch.int8)
        return out_dtype(torch.ops.aten.mm.default, torch.int32, q, q.t())

    return run_exported(Model(forward))
