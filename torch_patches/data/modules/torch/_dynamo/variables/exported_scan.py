"""Traces the scan of an exported graph, which takes sizes among its operands."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._higher_order_ops.scan_loop import scan_loop
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .base import VariableTracker
from .higher_order_ops import _make_inlined
from .lists import ListVariable
from .misc import LambdaVariable


__all__ = ["close_over_sizes", "takes_sizes", "unrolled_for_backward"]


def takes_sizes(operands: Sequence[VariableTracker]) -> bool:
    return any(not x.is_tensor() and x.python_type() is int for x in operands)


def unrolled_for_backward(
    tx: Any, combine_fn: VariableTracker, *operands: list[VariableTracker]
) -> VariableTracker | None:
    """The results of the unrolled steps, if torch.compile has to give gradients.

    The backward that scan derives for such a body returns aliases, which is refused.
    """
    init, xs, additional_inputs = (
        [x.as_proxy().node.meta["example_value"] for x in group if x.is_tensor()]
        for group in operands
    )
    if (
        tx.export
        or torch.compiler.is_exporting()
        or not torch.is_grad_enabled()
        or not any(x.requires_grad for x in (*init, *xs, *additional_inputs))
        or free_unbacked_symbols(xs[0].size(0))
    ):
        return None
    return _make_inlined(tx, scan_loop)(combine_fn, *map(ListVariable, operands))


def close_over_sizes(
    tx: Any, combine_fn: VariableTracker, operands: list[VariableTracker]
) -> tuple[VariableTracker, list[VariableTracker]]:
    """A body that takes only the tensors. Dynamo lifts the sizes that are symbolic."""
    tensors = [x for x in operands if x.is_tensor()]

    def step(*args: VariableTracker) -> VariableTracker:
        start = len(args) - len(tensors)
        given = iter(args[start:])
        merged = [next(given) if x.is_tensor() else x for x in operands]
        return combine_fn.call_function(tx, [*args[:start], *merged], {})

    return LambdaVariable(step), tensors
