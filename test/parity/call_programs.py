"""Ordinary calls of exported programs, near the patches for guards, dicts and outputs."""

import math

from parity_programs import (
    Function,
    OTHER,
    perceptron,
    program,
    run_compiled,
    run_exported,
    saved_and_loaded,
    X,
)

import torch
from torch import nn
from torch.export import Dim, export, unflatten


class Batched(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = perceptron()

    def forward(self, batch, *, scale):
        rows = batch["rows"] + batch[0]
        if rows.shape[0] % 3 == 0:
            rows = rows.view(-1, 3, 4).flip(1).flatten(0, 1)
        return {"out": self.body(rows) * scale, 1: rows}


def call(x, repeats):
    rows = x.repeat(repeats, 1)
    return ({"rows": rows, 0: rows.cos()},), {"scale": 2}


def export_batched():
    auto = {0: Dim.AUTO}
    shapes = {"batch": {"rows": auto, 0: auto}, "scale": None}
    return export(Batched(), *call(X, 2), dynamic_shapes=shapes)


def run_batched(prepare):
    def step():
        module = prepare(export_batched())
        args, kwargs = call(OTHER, 3)
        return module(*args, **kwargs), module

    return step


@program(
    "export",
    "dict_inputs_match_by_key",
    "guards_find_their_inputs",
    "loaded_program_keeps_guards",
    "save_keeps_dict_keys",
)
def load_and_decompose_dict_arguments():
    return run_batched(lambda ep: saved_and_loaded(ep).run_decompositions().module())


@program("export", "unflatten_checks_guards")
def unflatten_dict_arguments():
    return run_batched(unflatten)


@program("export", "guards_without_example_inputs")
def load_static_program_without_example_inputs():
    def step():
        ep = export(perceptron(), (X,))
        ep.example_inputs = None
        module = saved_and_loaded(ep).module()
        return module(OTHER), module

    return step


@program("export", "unflattened_module_exports_again")
def export_unflattened_module():
    return run_exported(unflatten(export(perceptron(), (X,))))


@program(
    "export",
    "derived_dim_accepts_minimum",
    "loaded_derived_dims_decompose",
    "negative_base_keeps_sign",
    "negative_quotients_round_as_python",
)
def decompose_arithmetic_on_a_derived_size():
    def forward(self, x):
        rows = x.shape[0]
        pooled = x.view(-1, 3, 4).mean(1)
        return pooled * rows**2 + 2 ** (rows // 3 // 2) + math.trunc(rows / 2)

    def step():
        shapes = ({0: 3 * Dim("n", min=1, max=8)},)
        ep = export(Function(forward), (X.repeat(4, 1),), dynamic_shapes=shapes)
        ep = ep.run_decompositions()
        return ep.module()(OTHER.repeat(6, 1)), ep.graph_module

    return step


@program("export", "composite_ops_keep_autocast")
def decompose_autocast_region():
    def forward(self, x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            hidden = self.body(x).flatten().view(3, 4)
            return torch.vstack([hidden.softmax(1), x]).float()

    model = Function(forward, body=perceptron())
    return run_exported(model, lambda ep: ep.run_decompositions({}))


@program(
    "inductor",
    "aoti_checks_guards",
    "noop_arithmetic_returns_new_tensor",
    "reinplacing_returns_new_tensor",
)
def compile_cache_update_with_unit_gain():
    def forward(self, x):
        self.cache.index_copy_(0, self.rows, x * 1.0)
        return [self.cache.sum(0) * torch.ones(4), self.cache[:3] + 1]

    model = Function(forward, rows=torch.arange(3))
    model.register_buffer("cache", torch.zeros(1 << 22, 4))
    return run_compiled(model, X)
