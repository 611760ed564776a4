"""In export, reads a tensor that was computed from literals alone."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch._dynamo.variables.base import VariableTracker
from torch.fx.experimental._literal_values import read_literal


if TYPE_CHECKING:
    from collections.abc import Callable

    from torch._dynamo.symbolic_convert import InstructionTranslatorBase


__all__ = ["read_if_literal"]


def read_if_literal(
    tx: InstructionTranslatorBase,
    tensor: VariableTracker,
    read: Callable[[torch.Tensor], object],
) -> VariableTracker | None:
    if not torch.compiler.is_exporting():
        return None
    node = tensor.as_proxy().node
    # A loop body may yet write to a tensor from outside
    if node.graph is not tx.output.graph:
        return None
    value = read_literal(read, node)
    return None if value is None else VariableTracker.build(tx, value)
