"""
In export, answer questions about a layout as the example does, and leave no guard.

``x[:, :n]`` is contiguous where ``n`` happens to be the whole width. That may decide
the strides of a result, or what a node's metadata says, but never a value.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch._prims_common import (
    is_contiguous_for_memory_format_or_false,
    is_non_overlapping_and_dense_or_false,
)


__all__ = ["copy_without_layout_guards", "is_dense_at_every_size", "looks_contiguous"]


def _without_guards(tensor: torch.Tensor) -> AbstractContextManager[None]:
    if tensor.layout == torch.strided and not tensor.is_nested:
        for size in (*tensor.shape, *tensor.stride()):
            if isinstance(size, torch.SymInt):
                return size.node.shape_env.suppress_guards()
    return nullcontext()


def looks_contiguous(a: torch.Tensor, *, memory_format: torch.memory_format) -> bool:
    if not torch.compiler.is_exporting():
        return is_contiguous_for_memory_format_or_false(a, memory_format=memory_format)
    with _without_guards(a):
        return is_contiguous_for_memory_format_or_false(a, memory_format=memory_format)


def _may_have_gaps(a: torch.Tensor) -> bool:
    """Whether dynamic strides are anything but products of the sizes."""
    values = (*a.shape, *a.stride())
    nodes = [value.node for value in values if isinstance(value, torch.SymInt)]
    if not nodes or any(node.is_nested_int() or node.hint is None for node in nodes):
        return False
    from torch.utils._sympy.functions import Max

    def form(value: Any) -> Any:
        if not isinstance(value, torch.SymInt):
            return value
        expr = value.node.expr
        clamps = [clamp for clamp in expr.atoms(Max) if 1 in clamp.args]
        return expr.xreplace({c: Max(*(set(c.args) - {1})) for c in clamps})

    steps = zip(map(form, a.stride()), map(form, a.shape))
    sizes_by_stride = [(stride, size) for stride, size in steps if size != 1]
    expected: Any = 1
    for _ in range(len(sizes_by_stride)):
        step = next((s for s in sizes_by_stride if s[0] == expected), None)
        if step is None:
            return True
        sizes_by_stride.remove(step)
        expected = expected * step[1]
    return False


def is_dense_at_every_size(a: torch.Tensor) -> bool:
    """For a caller that keeps the strides if so, and else computes dense ones."""
    if (
        torch.compiler.is_exporting()
        and a.layout == torch.strided
        and _may_have_gaps(a)
    ):
        return False
    return is_non_overlapping_and_dense_or_false(a)


def _alias(a: torch.Tensor) -> torch.Tensor:
    return a.as_strided(a.shape, a.stride(), a.storage_offset())


def copy_without_layout_guards(copy: Callable[..., Any]) -> Callable[..., Any]:
    """A copy asks whether its target is dense, only to find elements that overlap."""

    @functools.wraps(copy, updated=())
    def wrapper(target: torch.Tensor, src: Any, *args: Any, **kwargs: Any) -> Any:
        if not (torch.compiler.is_exporting() and torch.is_tensor(src)):
            return copy(target, src, *args, **kwargs)
        from torch.fx.experimental.symbolic_shapes import (
            guard_or_false,
            has_free_unbacked_symbols,
        )

        if {target.layout, src.layout} != {torch.strided} or not _may_have_gaps(target):
            return copy(target, src, *args, **kwargs)
        if has_free_unbacked_symbols(src):
            return copy(target, src, *args, **kwargs)
        # How the source is broadcast does need its guards.
        for wanted, given in zip(reversed(target.shape), reversed(src.shape)):
            if not guard_or_false(given == wanted):
                guard_or_false(given == 1)
        # A tensor remembers the answers, so those with no guard go to aliases.
        written, read = _alias(target), _alias(src)
        with _without_guards(target):
            result = copy(written, read, *args, **kwargs)
        return target if result is written else _alias(result)

    return wrapper
