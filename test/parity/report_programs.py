"""Ordinary programs near the fixes for reported faults and for public architectures."""

import math

from parity_programs import Function, OTHER, program, run_exported, saved_and_loaded, X

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim, export


def decomposed(ep):
    return ep.run_decompositions()


class Difference(nn.Module):
    def forward(self, a, b):
        return a - 2 * b


@program("export", "repeated_example_inputs", "dynamic_shapes_may_omit_arguments")
def one_example_for_two_named_arguments():
    rows = {0: Dim("rows")}

    def step():
        ep = export(Difference(), (X, X), dynamic_shapes={"a": rows, "b": rows})
        return ep.module()(*[OTHER[:2]] * 2), ep.graph_module

    return step


@program("export", "interpolation_copies_unscaled_dims")
def interpolation_of_one_dimension_of_three():
    def resize(self, x):
        volume = x.view(1, 1, 3, 2, 2)
        return F.interpolate(volume, scale_factor=(1.0, 1.0, 1.7), mode="trilinear")

    return run_exported(Function(resize), decomposed)


@program("export", "non_strict_max_takes_a_tensor", "non_strict_pow_gives_a_float")
def builtins_on_numbers_and_tensors():
    return run_exported(
        Function(lambda self, x: x * math.pow(2, 3) + max(x.sum(), 0.5))
    )


@program("export", "save_refuses_freed_storage", "load_checks_its_argument")
def saved_weights_that_are_views():
    model = Function(
        lambda self, x: x @ self.weight + self.bias,
        weight=nn.Parameter(torch.arange(24.0).view(6, 4)[2:].t()),
        bias=torch.ones(1).expand(4),
    )
    return run_exported(model, saved_and_loaded)
