"""Gives the operands of cond the strides that its sides are compiled for."""

from typing import Any

import torch

from . import ir
from .virtualized import V


__all__ = ["with_traced_strides"]


def with_traced_strides(operands: list[Any]) -> list[Any]:
    def convert(operand: Any, argument: Any) -> Any:
        traced = argument.meta["val"] if isinstance(argument, torch.fx.Node) else None
        if not isinstance(traced, torch.Tensor) or traced.dim() == 0:
            return operand
        strides = [getattr(getattr(s, "node", s), "expr", s) for s in traced.stride()]
        return ir.ExternKernel.require_exact_strides(operand, strides)

    return list(map(convert, operands, V.graph.current_node.args[-1]))
