import tempfile

from harness import large, Model, program, run_exported, with_table, X

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.passes.fake_tensor_prop import FakeTensorProp


@program("tracer", "fake_mode_leaves_real_tensors_alone", "trace_shared_memory")
def export_loaded_table():
    with tempfile.NamedTemporaryFile() as file:
        torch.save(large(), file.name)
        table = torch.load(file.name, mmap=True)
    return run_exported(Model(lambda m, x: x + m.table[:3], table=table))


@program(
    "steps",
    "fake_tensor_prop_leaves_state_alone",
    "fake_tensor_prop_rebinds_unbacked",
    "fake_tensor_prop_visits_subgraphs",
)
def propagate_fake_tensors():
    def forward(self, x):
        return self.inner(x)[: (self.rows + 1).item()]

    rows = nn.Parameter(torch.tensor(1), requires_grad=False)
    gm = torch.fx.symbolic_trace(Model(forward, inner=with_table(), rows=rows))
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    return lambda: (list(FakeTensorProp(gm, mode).propagate(X).shape), gm)
