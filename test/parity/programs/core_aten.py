"""Programs that stock torch decomposes to Core ATen. Each gives the operators outside it."""

from harness import (
    Model,
    OTHER,
    perceptron,
    program,
    X,
)

import torch
from torch import nn
from torch.export import Dim, export


def outside_core(ep):
    graphs = [m.graph for m in ep.graph_module.modules() if hasattr(m, "graph")]
    targets = {node.target for graph in graphs for node in graph.nodes}
    operators = (t for t in targets if isinstance(t, torch._ops.OperatorBase))
    return sorted(
        op.name() for op in operators if torch.Tag.core not in getattr(op, "tags", ())
    )


def decomposed(*models, **options):
    """Patches may add nodes here, so none are counted."""

    def step():
        eps = [export(m, (X,), **options).run_decompositions() for m in models]
        return [(ep.module()(OTHER), outside_core(ep)) for ep in eps], nn.Module()

    return step


@program("core", "trace_data_assignment")
def core_data_idioms():
    def dense(self, x):
        hidden = (x * 2).t()
        hidden.data = hidden.contiguous()
        return hidden + 1

    def clip(self, x):
        self.linear.weight.data = self.linear.weight.clamp(-1, 1)
        return self.linear(x)

    return decomposed(Model(dense), Model(clip, linear=nn.Linear(4, 4)))


def with_buffer(forward):
    return Model(forward, total=nn.Buffer(torch.ones(4)))


@program("core", "replaced_buffers_keep_initial_value")
def core_state():
    def assign(self, x):
        self.total = self.total + x[0]
        return x * self.total

    def write(self, x):
        self.total.copy_(x[0])
        self.total[1:] += 1
        return x * self.total

    return decomposed(
        with_buffer(assign),
        with_buffer(write),
        nn.Sequential(with_buffer(assign)),
        nn.BatchNorm1d(4),
        nn.Sequential(nn.InstanceNorm1d(3, track_running_stats=True)),
    )


def literals(self, x):
    scale = torch.tensor([1.0, 2.0, 3.0, 4.0])
    scale[0] = 0.5
    sizes = torch.tensor([x.shape[0], 2]).sum() + torch.as_tensor(x.shape[1])
    return x[:, [0, x.shape[1] - 1, 1, 2]] * scale + sizes + x.new_tensor([x.shape[0]])


def arithmetic(self, x):
    rows = x.shape[0]
    y = (x + 0) * 1 + max(rows, 2) + rows // 2 + rows**2
    return nn.functional.dropout(y, 0.0) + x.to(x.dtype) + x[None].squeeze(0)


def indices(self, x):
    y = x.clone()
    y[1:] = x[:-1]
    y[:, 0] = 2
    y.select(1, 2).copy_(x[:, 1])
    return torch.cat([y, x], 1).split(4, 1)[0] + y[torch.tensor(0)]


def layers(self, x):
    heads = x[None, None]
    attended = nn.functional.scaled_dot_product_attention(heads, heads, heads)
    with torch.no_grad():
        scaled = nn.functional.interpolate(heads, scale_factor=(1, 2), mode="bilinear")
    steps = torch.stack([x, x.cos()])
    return self.layers(attended), scaled, self.lstm(steps)[0], self.gru(steps)[0]


def branches(self, x):
    return torch.cond(x.sum() > 0, lambda x: x.sin() * 2.0, torch.cos, (x,))


def ordinary_models():
    modules = {"layers": perceptron(), "lstm": nn.LSTM(4, 2), "gru": nn.GRU(4, 2)}
    functions = literals, arithmetic, indices, branches
    return *map(Model, functions), Model(layers, **modules)


@program("core", "trace_tensor_constructors", "constants_follow_writes")
def core_static_sizes():
    return decomposed(*ordinary_models())


@program("core", "trace_tensor_constructors")
def core_dynamic_batch():
    return decomposed(*ordinary_models(), dynamic_shapes=({0: Dim.AUTO},))
