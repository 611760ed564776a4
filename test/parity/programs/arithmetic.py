import math

from harness import (
    Model,
    OTHER,
    program,
    run_exported,
    X,
)

import torch
from torch.export import Dim, export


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
        ep = export(Model(forward), (X.repeat(4, 1),), dynamic_shapes=shapes)
        ep = ep.run_decompositions()
        return ep.module()(OTHER.repeat(6, 1)), ep.graph_module

    return step


ROWS = ({0: Dim.DYNAMIC},)


@program("export", "float_division_rounds_as_python")
def size_divided_by_floats():
    model = Model(lambda self, x: x * (x.shape[0] // 1.5) + x.shape[0] // 0.3)
    return run_exported(model, dynamic_shapes=ROWS)


@program("export", "max_and_min_choose_as_python")
def mean_over_a_count_that_may_be_zero():
    return run_exported(Model(lambda self, x: x.sum() / max((x > 0).sum(), 1e-6)))


@program("export", "non_strict_max_takes_a_tensor", "non_strict_pow_gives_a_float")
def builtins_on_numbers_and_tensors():
    return run_exported(Model(lambda self, x: x * math.pow(2, 3) + max(x.sum(), 0.5)))


@program("export", "nan_differs_from_itself")
def floats_from_data_are_compared():
    def forward(self, x):
        low, high = x.min().item(), x.max().item()
        return x * (low != high) + torch.full_like(x, high).clamp(min=low)

    return run_exported(Model(forward))
