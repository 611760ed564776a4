"""Keeps a tensor's order in memory through the copies that a side or a loop makes.

That order decides whether ``reshape`` and ``contiguous`` give a view, and so where a
later write lands.
"""

from __future__ import annotations

from typing import Any, TYPE_CHECKING

import torch
from torch._export.branches.values import aliased, owner
from torch._subclasses._tensor_writes import written_nodes


if TYPE_CHECKING:
    from torch.fx import Node


__all__ = ["aliasing_as_traced", "memory_order", "permuted", "unpermuted"]


def _typical(number: int | torch.SymInt) -> int:
    """Its value with each symbol large, which takes no guard."""
    if isinstance(number, int):
        return number
    expr = number.node.expr
    return int(expr.subs(dict.fromkeys(expr.free_symbols, 1009)))


def memory_order(t: torch.Tensor) -> list[int]:
    """The dimensions, from the outermost in memory to the innermost."""
    with torch._C.DisableTorchFunction():
        sizes, strides = ([*map(_typical, n)] for n in (t.shape, t.stride()))
    dims = range(len(sizes))
    placed = [dim for dim in dims if sizes[dim] != 1 and strides[dim] != 0]
    moved = dict(zip(placed, sorted(placed, key=lambda dim: -strides[dim])))
    return [moved.get(dim, dim) for dim in dims]


def permuted(t: torch.Tensor, order: list[int]) -> torch.Tensor:
    return t if order == sorted(order) else t.permute(order)


def unpermuted(t: torch.Tensor, order: list[int]) -> torch.Tensor:
    return permuted(t, [order.index(dim) for dim in sorted(order)])


def aliasing_as_traced(node: Node, source: Any, result: Any) -> Any:
    """A copy has no gaps, so a replay on it may give a view where the trace did not."""
    if not (getattr(node.target, "is_view", False) and torch.is_tensor(result)):
        return result
    with torch._C.DisableTorchFunction():
        is_view = torch._C._is_alias_of(source, result)
    if aliased(node) is None:
        return result.clone() if is_view else result
    if not is_view:
        written = (w for n in node.graph.nodes for w in written_nodes(n))
        if owner(node) in map(owner, written):
            raise RuntimeError(
                f"Cannot export {node.target} beside a branch or a loop on data: it gives "
                "a view of a tensor that is written to, and would give a copy there. Make "
                f"that tensor contiguous first.\n{node.meta.get('stack_trace', '')}"
            )
    return result
