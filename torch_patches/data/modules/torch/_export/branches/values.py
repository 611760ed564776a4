"""What a recorded node says of its value: its symbols, and whose memory it is."""

from __future__ import annotations

import operator
from typing import Any, TYPE_CHECKING

import sympy

import torch
from torch._export.state_assignments import layout, storages
from torch._subclasses._tensor_writes import written_nodes
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.types import py_sym_types


if TYPE_CHECKING:
    from torch.fx import Node


__all__ = [
    "aliased",
    "expressions",
    "in_terms_of",
    "is_itself",
    "is_long_sum",
    "owner",
    "sizes",
    "unbacked",
]


def sizes(value: Any) -> list[Any]:
    """The numbers that can be symbolic: a tensor's sizes, or the value itself."""
    if not isinstance(value, torch.Tensor):
        return [value]
    with torch._C.DisableTorchFunction():  # The model did not read the rank.
        return list(value.shape)


def expressions(node: Node) -> list[sympy.Basic]:
    """Its symbolic sizes as they were made, before a later branch told more of them."""
    numbers = sizes(node.meta.get("val"))
    return [n.node._expr for n in numbers if isinstance(n, py_sym_types)]


def unbacked(*nodes: Node) -> set[sympy.Symbol]:
    return {s for n in nodes for e in expressions(n) for s in free_unbacked_symbols(e)}


def is_long_sum(expr: object) -> bool:
    """As after a cat of many selections. Tracing slows down with each symbol, so a side
    takes such a size whole."""
    return isinstance(expr, sympy.Add) and len(free_unbacked_symbols(expr)) > 3


def in_terms_of(expr: sympy.Basic, known: Any) -> tuple[sympy.Basic, dict[Any, Any]]:
    """Puts a symbol for each long sum in ``known``. Also gives what each symbol is."""
    sums = {}
    for total in filter(is_long_sum, known if len(expr.free_symbols) > 3 else ()):
        if total.free_symbols <= expr.free_symbols:
            symbol, term = sympy.Dummy(integer=True), total.args[-1]
            short = expr.xreplace({term: symbol - (total - term)})
            if short.free_symbols.isdisjoint(total.free_symbols):
                expr, sums[symbol] = short, total
    return expr, {s: sums.get(s, s) for s in sorted(expr.free_symbols, key=str)}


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
