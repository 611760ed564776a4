"""Reads from the subgraphs of an exported program that they leave their operands alone.

To find that out by tracing costs each call far more than running it, and fails where a
side that the call does not take is not valid at the call's sizes.
"""

from __future__ import annotations

import operator
from typing import Any

from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses._tensor_writes import written_nodes
from torch.fx import GraphModule, Node
from torch.types import py_sym_types


__all__ = ["may_write_operands"]


def _is_new_memory(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_new_memory(node.args[0])
    if not isinstance(node.target, OpOverload):
        return False
    is_alias = any(result.alias_info for result in node.target._schema.returns)
    return not is_alias or all(map(_is_new_memory, node.all_input_nodes[:1]))


def _may_write(node: Node) -> bool:
    if isinstance(node.target, OpOverload):
        return not all(map(_is_new_memory, written_nodes(node)))
    if isinstance(node.target, HigherOrderOperator):
        # The nodes of its subgraphs are read too.
        return not node.target.name().startswith(("cond", "while_loop", "wrap"))
    is_number = isinstance(node.meta.get("val"), (int, float, *py_sym_types))
    is_call = node.op.startswith("call") and node.target is not operator.getitem
    return is_call and not is_number


def may_write_operands(args: tuple[Any, ...]) -> bool:
    subgraphs: list[Any] = list(filter(callable, args))
    if not subgraphs or not all(isinstance(g, GraphModule) for g in subgraphs):
        return True
    graphs = (m for g in subgraphs for m in g.modules() if isinstance(m, GraphModule))
    return any(_may_write(node) for module in graphs for node in module.graph.nodes)
