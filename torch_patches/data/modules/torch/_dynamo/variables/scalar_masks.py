"""In export, trace a 0-d mask in an index as ``torch._export.scalar_masks`` does."""

from __future__ import annotations

from typing import Any, TYPE_CHECKING

import torch
from torch._dynamo.variables.constant import ConstantVariable
from torch._dynamo.variables.lists import SliceVariable, TupleVariable


if TYPE_CHECKING:
    from torch._dynamo.symbolic_convert import InstructionTranslatorBase
    from torch._dynamo.variables.base import VariableTracker


__all__ = ["trace_scalar_masks"]


def _value_of(item: VariableTracker) -> Any:
    if item.is_tensor():
        return item.as_proxy().node.meta["example_value"]
    if isinstance(item, SliceVariable):
        # To ask for its value would fix the sizes in it.
        return slice(None)
    # What else is traced is a position or a list of positions.
    return item.as_python_constant() if item.is_python_constant() else 0


def trace_scalar_masks(
    tx: InstructionTranslatorBase, indexed: Any, index: VariableTracker
) -> tuple[Any, VariableTracker]:
    if not (torch.compiler.is_exporting() and indexed.is_tensor()):
        return indexed, index
    from torch._export.scalar_masks import widen_scalar_masks

    def call(item: VariableTracker, name: str, *args: int) -> VariableTracker:
        return item.call_method(tx, name, [*map(ConstantVariable.create, args)], {})

    items = index.items if isinstance(index, TupleVariable) else [index]
    if not any(item.is_tensor() for item in items):
        return indexed, index
    if widened := widen_scalar_masks(indexed, items, _value_of, call):
        return widened[0], TupleVariable(widened[1])
    return indexed, index
