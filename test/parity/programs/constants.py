import copy
import io
import tempfile

import numpy as np
from harness import large, Model, program, run_exported, run_traced, X

import torch
from torch import nn
from torch._higher_order_ops.scan import scan
from torch.export import Dim


@program("tracer", "trace_shared_memory")
def trace_read_only_array():
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, large().numpy())
        table = torch.from_numpy(np.load(file.name, mmap_mode="r"))
    return run_traced(lambda x: x + table[:3] * float(table.numpy()[0, 0]))


@program("tracer", "strict_export_lifts_arrays")
def compile_with_an_array():
    weights, graphs = np.arange(4, dtype=np.float32), []

    @torch.compile(backend=lambda gm, inputs: graphs.append(gm) or gm, fullgraph=True)
    def weigh(x):
        return x * torch.from_numpy(weights)

    return lambda: (weigh(X), graphs[-1])


@program("tracer", "constants_follow_writes")
def strict_export_of_literals():
    def forward(self, x):
        mean = torch.tensor([0.4, 0.5, 0.6, 0.7])
        return (x - mean) * float(np.sqrt(4.0)) + torch.as_tensor([1, 2, 3, 4])

    return run_exported(Model(forward), strict=True)


@program("tracer", "constants_follow_writes")
def branch_on_folded_constant():
    def function(x):
        count = torch.tensor([1.0])
        count[0] += 2
        return x.sin() if count.item() == 3 else x.cos()

    return run_traced(function)


@program("tracer", "tracing_restores_captured_state")
def trace_training_step():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    trace = run_traced(model)
    return lambda: ([(r := trace())[0], model.state_dict()], r[1])


@program("tracer", "tracing_restores_captured_state")
def trace_resumed_optimizer():
    weight = torch.zeros(3, 4)
    optimizer = torch.optim.SGD([weight], lr=0.1, momentum=0.9)
    weight.grad = X
    optimizer.step()
    torch.save(optimizer.state_dict(), file := io.BytesIO())
    optimizer.load_state_dict(torch.load(io.BytesIO(file.getvalue())))

    def function(gradient):
        weight.grad = gradient
        optimizer.step()
        return weight.clone()

    return run_traced(function)


@program("tracer", "trace_data_assignment")
def trace_data_idioms():
    linear = nn.Linear(4, 4)

    def function(x):
        linear.weight.data = linear.weight.data.to(x.dtype)
        return linear(x) + linear.bias.data.clamp(-0.1, 0.1)

    return run_traced(function)


@program("tracer", "trace_tensor_constructors")
def export_static_sizes_in_tensors():
    def forward(self, x):
        rows, size = torch.as_tensor(x.shape[0]), x.new_tensor(x.shape)
        return x[: int(rows) - 1, [0, x.shape[1] - 1]] / size

    return run_exported(Model(forward))


@program("tracer", "trace_tensor_constructors")
def export_dynamic_size_in_tensor():
    def forward(self, x):
        return x.new_ones(torch.tensor(x.shape[0]).item()) * torch.tensor([x.shape[0]])

    return run_exported(Model(forward), dynamic_shapes=({0: Dim.AUTO},))


@program("tracer", "control_flow_hides_constants", "lift_subgraph_constants")
def export_control_flow():
    def forward(self, x):
        y = torch.cond(x.sum() > 0, self.linear, torch.sin, (x,))
        return scan(lambda carry, row: (carry + row, carry * row), x[0] * 0, y)

    return run_exported(Model(forward, linear=nn.Linear(4, 4).requires_grad_(False)))


@program("export", "shared_data_refuses_writes")
def data_assigned_to_itself():
    def scale(self, x):
        y = x + 1
        y.data = y
        return y.mul_(2)

    return run_exported(Model(scale))


@program("export", "changed_arrays_are_refused")
def table_built_in_numpy():
    def add_table(self, x):
        table = np.zeros(4, dtype=np.float32)
        table[1] = 2
        return x + torch.from_numpy(table)

    return run_exported(Model(add_table))


@program("export", "static_sizes_read_back")
def export_read_of_data():
    def forward(self, x):
        counts = torch.tensor([1, 2, 3]) * (x > 0).sum(1)
        return x * counts.max().item() + torch.tensor(2).item()

    return run_exported(Model(forward))


@program("export", "static_sizes_read_back", "strict_index_lists_stay_dynamic")
def strict_export_of_static_index_list():
    def forward(self, x):
        ends = x[:, [0, x.shape[1] - 1]]
        ends[[0, 2]] = 1.0
        return ends * (x > 0).sum(1).tolist()[0]

    return run_exported(Model(forward), strict=True)


@program("export", "trace_shallow_copies")
def export_after_shallow_copy():
    table = large()

    def step():
        model = Model(lambda self, x: x + self.table[:3], table=copy.copy(table))
        return run_exported(model)()

    return step
