"""What a side of a branch, or a step of a loop, takes from before it."""

from __future__ import annotations

from typing import Any, TYPE_CHECKING

import torch
from torch._export.branches.values import (
    aliased,
    expressions,
    in_terms_of,
    is_itself,
    owner,
)
from torch.fx import Node
from torch.types import py_sym_types


if TYPE_CHECKING:
    import sympy

    from torch._export.branches.loops import Loop
    from torch._export.branches.path import Path


__all__ = ["Needs", "needs_of_loop", "needs_of_paths"]


def _is_computed(node: Node) -> bool:
    """Whether it is a number that can be worked out again from other numbers."""
    is_number = isinstance(node.meta.get("val"), py_sym_types)
    is_call = node.op == "call_function"
    return is_number and is_call and not isinstance(node.target, torch._ops.OpOverload)


class Needs:
    """``copied`` names memory that is written to elsewhere, as by the other side."""

    def __init__(
        self,
        have: dict[Any, Any],
        sources: list[Node],
        written: list[Node],
        assertions: list[sympy.Basic],
        copied: Any = (),
    ) -> None:
        self.written = {node.name: node for node in written}
        self.nodes: dict[str, Node] = {}
        copied = {*copied, *self.written}

        def need(node: Node) -> None:
            if node.name in self.nodes or node.op == "get_attr":
                return
            # A view must be made again, from the side's own copy of its memory.
            is_view = (first := owner(node)) is not node and first.name in copied
            if is_view and is_itself(node):
                need(aliased(node))
            elif is_view or _is_computed(node) or node.name not in have:
                for source in node.all_input_nodes:
                    need(source)
            else:
                self.nodes[node.name] = node

        for node in (*written, *sources):
            if node.target is not torch.amp.autocast_mode._enter_autocast:
                need(node)
        sizes = (e for node in self.nodes.values() for e in expressions(node))
        used = dict.fromkeys([*sizes, *assertions])
        found = (symbol for e in used for symbol in in_terms_of(e, have)[1].values())
        self.symbols = [symbol for symbol in dict.fromkeys(found) if symbol in have]
        self.names = [*self.symbols, *self.nodes]


def needs_of_paths(
    have: dict[Any, Any], paths: list[Path], depth: int, wanted: Any, copied: Any = ()
) -> Needs:
    """From segment ``depth`` to the outputs that are ``wanted``."""
    sources, written, assertions = [], [], []
    for path in paths:
        segments = path.segments[depth:]
        users = [*path.nodes_from(depth), *(s.end for s in segments if s.end)]
        used = [node for user in users for node in user.all_input_nodes]
        used += [path.outputs[slot] for slot in wanted if isinstance(slot, int)]
        sources += [n for n in used if isinstance(n, Node) and path.depth[n] < depth]
        written += path.written_from(depth)
        assertions += [e for segment in segments for e in segment.assertions]
    return Needs(have, sources, written, assertions, copied)


def needs_of_loop(have: dict[Any, Any], loop: Loop, assertions: Any) -> Needs:
    used = (node for user in loop.nodes for node in user.all_input_nodes)
    return Needs(
        have, [n for n in used if n not in loop.nodes], loop.written, assertions
    )
