"""Passes floats and bools to the subgraphs of control flow, as 0-d tensors.

An operand must be a tensor or an int: autograd, schemas, the serializer and the
backends know no others. Dynamo lifts whatever number a subgraph closes over.
"""

from __future__ import annotations

from typing import Any, TYPE_CHECKING

import torch
from torch._higher_order_ops.utils import _maybe_run_with_interpreter


if TYPE_CHECKING:
    from collections.abc import Callable, Sequence


__all__ = ["box_scalars"]

# The dtypes that hold these exactly. A plain bool is an int already.
_DTYPES: dict[type, torch.dtype] = {
    float: torch.float64,
    torch.SymFloat: torch.float64,
    torch.SymBool: torch.bool,
}


def box_scalars(operands: Sequence[Any], *subgraphs: Callable[..., Any]) -> Any:
    """Returns ``operands`` with floats and bools boxed, then ``subgraphs`` to match.

    The operands are the last arguments of each subgraph.
    """
    boxed = [i - len(operands) for i, x in enumerate(operands) if type(x) in _DTYPES]
    if not boxed:
        return operands, *subgraphs

    def unboxing(subgraph: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any) -> Any:
            values = list(args)
            for i in boxed:
                values[i] = values[i].item()
            return _maybe_run_with_interpreter(subgraph)(*values)

        return run

    tensors = list(operands)
    for i in boxed:
        dtype = _DTYPES[type(tensors[i])]
        tensors[i] = torch.scalar_tensor(tensors[i], dtype=dtype, device="cpu")
    return tuple(tensors), *map(unboxing, subgraphs)
