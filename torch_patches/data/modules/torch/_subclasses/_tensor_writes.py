"""What an operator writes to, be it called on tensors or on the nodes of a graph."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx.node import Node


__all__ = ["written_arguments", "written_nodes", "written_tensors"]

# These update running statistics, which neither their schema nor SchemaInfo says.
_UNDECLARED_STATISTICS_UPDATES = (
    "aten::batch_norm_gather_stats",
    "aten::batch_norm_gather_stats_with_counts",
    "aten::batch_norm_update_stats",
)
_STATISTICS = ("running_mean", "running_var")
_TRAINING_FLAGS = ("training", "use_input_stats")


@functools.cache
def _names(op: OpOverload) -> tuple[list[str], list[str], list[str]]:
    """The arguments that are positional, always written, and written in training."""
    schema = op._schema
    positional = [a.name for a in schema.arguments if not a.kwarg_only]
    always = [a.name for a in schema.arguments if a.is_write]
    statistics = [
        a.name
        for a in schema.arguments
        if a.name in _STATISTICS
        and not a.is_write
        and (
            schema.name in _UNDECLARED_STATISTICS_UPDATES
            or torch._C._SchemaInfo(schema).is_mutable(a.name)
        )
    ]
    return positional, always, statistics


def written_arguments(
    op: object,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    values_only: bool = False,
) -> list[Any]:
    """The arguments that a call changes, with lists flattened.

    ``values_only`` leaves out a change of metadata, as by ``squeeze_``.
    """
    if not isinstance(op, OpOverload):
        return []
    positional, names, statistics = _names(op)
    if not (names or statistics) or (values_only and torch.Tag.inplace_view in op.tags):
        return []
    given = {**dict(zip(positional, args)), **kwargs}
    if statistics and all(given.get(flag, True) for flag in _TRAINING_FLAGS):
        names = names + statistics
    written: list[Any] = []
    for value in map(given.get, names):
        written += value if isinstance(value, (list, tuple)) else [value]
    return written


def written_tensors(
    op: object,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    values_only: bool = False,
) -> list[torch.Tensor]:
    written = written_arguments(op, args, kwargs, values_only=values_only)
    return [value for value in written if isinstance(value, torch.Tensor)]


def written_nodes(node: Node, *, values_only: bool = False) -> list[Node]:
    call = node.target, node.args, node.kwargs
    written = written_arguments(*call, values_only=values_only)
    return [value for value in written if isinstance(value, Node)]
