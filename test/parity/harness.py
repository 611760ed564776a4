"""What a parity program is made of.

Each is right on stock torch. A program sets up, and returns the step to measure, which
gives a result and the module whose graphs are counted.
"""

import tempfile
from typing import NamedTuple

import torch
from torch import nn
from torch.export import export
from torch.fx.experimental.proxy_tensor import make_fx


class Program(NamedTuple):
    set_up: object
    group: str
    near: tuple
    may_shrink: bool


PROGRAMS = {}


X, OTHER = torch.linspace(-1, 2, 12).view(3, 4), torch.linspace(3, -2, 12).view(3, 4)


def program(group, *near, may_shrink=False):
    """`may_shrink` allows fewer nodes, for a reason that is in differences.md."""

    def register(set_up):
        PROGRAMS[set_up.__name__] = Program(set_up, group, near, may_shrink)
        return set_up

    return register


class Model(nn.Module):
    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.function(self, x)


def large():
    """64 MiB, so that one copy stands out."""
    return torch.rand(1 << 22, 4)


def run_exported(model, then=lambda ep: ep, **options):
    def step():
        ep = then(export(model, (X,), **options))
        return ep.module()(OTHER), ep.graph_module

    return step


def run_traced(function, **options):
    def step():
        gm = make_fx(function, **options)(X)
        return [gm(OTHER), gm(OTHER)], gm

    return step


def saved_and_loaded(ep):
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(ep, f"{folder}/program.pt2")
        return torch.export.load(f"{folder}/program.pt2")


def tagged(ep, tag):
    for index, node in enumerate(ep.graph.nodes):
        if node.op == "call_function":
            node.meta["custom"] = tag(index)
    return ep


def perceptron():
    return nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 4))


def with_table():
    def forward(self, x):
        return self.layers(x) + self.table[:3] + self.weight[:3]

    weight = nn.Parameter(large())
    return Model(forward, layers=perceptron(), table=large(), weight=weight)


def run_compiled(model, x):
    """Only the calls are measured, and the graph is the one that Inductor lowers."""
    graphs = []
    options = {"post_grad_custom_post_pass": graphs.append}
    ep = export(model.requires_grad_(False), (x,))
    package = torch._inductor.aoti_compile_and_package(ep, inductor_configs=options)

    def step():
        compiled = torch._inductor.aoti_load_package(package)
        result = compiled(x)
        strides = [list(tensor.stride()) for tensor in result]
        names = sorted(compiled.get_constant_fqns())
        return [result, strides, names], graphs[-1].owning_module

    return step
