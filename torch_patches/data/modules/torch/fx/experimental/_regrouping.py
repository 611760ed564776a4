"""
Find the strides of a view that regroups dynamic sizes, without a guard.

The reference for ``reshape`` splits and merges one dimension at a time. For the view of
``(batch, 6, 5)`` as ``(6, -1)`` it asks whether 6 divides the batch, and where the
example says yes, it leaves a guard that the result does not need.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import sympy

import torch
from torch._prims_common import is_contiguous_or_false, make_contiguous_strides_for
from torch.types import IntLikeType
from torch.utils._sympy.functions import Mod, PythonMod

from ._small_sizes import differs, note_unguarded
from .symbolic_shapes import (
    free_symbols,
    has_free_unbacked_symbols,
    statically_known_true,
)


if TYPE_CHECKING:
    from .sym_node import SymNode


__all__ = ["divisibility_alone", "regrouped_strides", "takes_another_dimension"]


def _in_example(size: IntLikeType) -> int:
    return size.node.hint if isinstance(size, torch.SymInt) else size


def _relies_on_example(old: Sequence[IntLikeType], new: Sequence[IntLikeType]) -> bool:
    """Follows the reference, up to the first equality that other sizes may break."""
    rest = list(old)
    for length in new:
        if not rest:
            break
        merged = rest.pop(0)
        while rest and _in_example(merged) % _in_example(length) != 0:
            merged = merged * rest.pop(0)
        if _in_example(merged) == _in_example(length):
            if not statically_known_true(merged == length):
                return True
        elif statically_known_true(merged % length == 0):
            rest.insert(0, merged // length)
        else:
            return True
    return False


def _strides_within_runs(
    a: torch.Tensor, new: Sequence[IntLikeType]
) -> list[IntLikeType] | None:
    """A view may regroup each run of dimensions whose elements are evenly spaced."""
    runs: list[list[IntLikeType]] = []
    for size, stride in reversed([*zip(a.shape, a.stride())]):
        if _in_example(size) == 1 and size == 1:
            continue
        if runs and not differs(stride, runs[-1][0] * runs[-1][1]):
            runs[-1][0] *= size
        else:
            runs.append([size, stride])
    rest, strides = list(new), []
    for count, step in runs:
        taken: IntLikeType = 1
        while rest and _in_example(taken) < _in_example(count):
            strides.append(taken * step)
            taken *= rest.pop()
        if taken != count:
            return None
    return [1] * len(rest) + strides[::-1]


def regrouped_strides(
    a: torch.Tensor, shape: Sequence[IntLikeType]
) -> Sequence[IntLikeType] | None:
    """None leaves the view to the reference. ``a`` has as many elements, and some."""
    old, new = tuple(a.shape), tuple(shape)
    symbols = free_symbols(old)
    if not symbols or has_free_unbacked_symbols((*old, *a.stride(), *new)):
        return None
    # With a size from another tensor, the reference's guards say which sizes are equal.
    if not free_symbols(new) <= symbols or not _relies_on_example(old, new):
        return None
    if is_contiguous_or_false(a):
        return make_contiguous_strides_for(new)
    return _strides_within_runs(a, new)


def takes_another_dimension(node: "SymNode", file: str) -> bool:
    """
    ATen adds new dimensions to a run of strides while their product is less than the
    run's, and then checks that it is equal. So only a 1 could end that loop earlier.
    """
    is_loop = file.endswith("TensorUtils.cpp") and isinstance(
        node.expr, (sympy.Lt, sympy.Gt)
    )
    if is_loop and node.hint is True:
        note_unguarded(node)
        return True
    return False


def divisibility_alone(guard: sympy.Basic) -> sympy.Basic:
    """
    For a -1, ATen asks ``n == k or n % k == 0``. Tracing the check of that guard
    would take it apart, and keep ``n != k``.
    """
    if isinstance(guard, sympy.Or) and len(guard.args) == 2:
        for equal, divides in (guard.args, guard.args[::-1]):
            if isinstance(equal, sympy.Eq) and isinstance(divides, sympy.Eq):
                is_remainder = (
                    isinstance(divides.lhs, (Mod, PythonMod)) and divides.rhs == 0
                )
                if is_remainder and {*divides.lhs.args} == {*equal.args}:
                    return divides
    return guard
