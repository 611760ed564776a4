"""What a recorded node says of its value: its symbols, and whose memory it is."""

from __future__ import annotations

import operator
from typing import Any, TYPE_CHECKING

import torch
from torch._export.state_assignments import layout, storages
from torch._subclasses._tensor_writes import written_nodes
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.types import py_sym_types


if TYPE_CHECKING:
    import sympy

    from torch.fx import Node


__all__ = ["aliased", "is_itself", "owner", "sizes", "symbols", "unbacked"]


def sizes(value: Any) -> list[Any]:
    """The numbers that can be symbolic: a tensor's sizes, or the value itself."""
    if not isinstance(value, torch.Tensor):
        return [value]
    with torch._C.DisableTorchFunction():  # The model did not read the rank.
        return list(value.shape)


def symbols(node: Node) -> dict[sympy.Symbol, None]:
    """In its sizes as they were made, before a later branch told more of them."""
    numbers = (n for n in sizes(node.meta.get("val")) if isinstance(n, py_sym_types))
    found = (s for n in numbers for s in sorted(n.node._expr.free_symbols, key=str))
    return dict.fromkeys(found)


def unbacked(among: Any) -> set[sympy.Symbol]:
    return {s for s in among if not isinstance(s, str) and free_unbacked_symbols(s)}


def aliased(node: Node) -> Node | None:
    """The input whose memory the result of ``node`` is."""
    if node.target is operator.getitem and "kind" in node.args[0].kwargs:
        return node.args[0].args[node.args[1]]  # at a preserved module's boundary
    memory = storages(node)
    return next((n for n in node.all_input_nodes if storages(n) & memory), None)


def owner(node: Node) -> Node:
    """The first tensor in the memory of ``node``."""
    first = node
    while (parent := aliased(node)) is not None:
        node = parent
        first = node if isinstance(node.meta["val"], torch.Tensor) else first
    return first


def is_itself(node: Node) -> bool:
    """Whether the result is an input, so that the call need not be repeated."""
    if (parent := aliased(node)) is None:
        return False
    is_getitem = not isinstance(node.target, torch._ops.OpOverload)
    same = str(layout(parent.meta["val"])) == str(layout(node.meta["val"]))
    return parent in written_nodes(node) or (is_getitem and same)
