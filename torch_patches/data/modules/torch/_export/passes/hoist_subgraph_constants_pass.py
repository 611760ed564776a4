"""Turns the tensor constants of subgraphs into operands of their operator.

An exported program keeps its constants as inputs of the top-level graph, and
a subgraph can only reach those through its operands.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch._higher_order_ops.operand_table import describe
from torch.fx import GraphModule, Node
from torch.fx.graph_module import _del_attr, _get_attr
from torch.fx.node import map_arg


__all__ = ["hoist_subgraph_constants_pass"]


def _subgraphs_in(gm: GraphModule, arguments: list[Any]) -> list[GraphModule]:
    nodes: list[Node] = []
    map_arg(arguments, nodes.append)
    attributes = (_get_attr(gm, n.target) for n in nodes if n.op == "get_attr")
    return list(dict.fromkeys(a for a in attributes if isinstance(a, GraphModule)))


class _Constant(NamedTuple):
    value: torch.Tensor
    example: Any


class _Hoister:
    def __init__(self) -> None:
        # The constants that each rewritten subgraph now takes as its last inputs.
        # Several calls may share one subgraph.
        self._taken: dict[GraphModule, list[_Constant]] = {}

    def hoist_into(self, gm: GraphModule) -> None:
        changed = False
        for node in list(gm.graph.nodes):
            for operands in describe(node.target).operands:
                subgraphs = _subgraphs_in(
                    gm, [node.args[i] for i in operands.subgraphs]
                )
                if subgraphs and (constants := self._take_from(subgraphs)):
                    _pass_constants(gm, node, operands.position, constants)
                    changed = True
        if changed:
            gm.recompile()

    def _take_from(self, subgraphs: list[GraphModule]) -> list[_Constant]:
        """The subgraphs of one operator share their operands, so each takes them all."""
        taken = [self._taken.get(subgraph) for subgraph in subgraphs]
        if taken[0] is not None and all(t is taken[0] for t in taken):
            return taken[0]
        if any(taken):
            raise RuntimeError(
                "Cannot lift the tensor constants of a subgraph that operators "
                "share with different siblings."
            )

        constants: dict[int, _Constant] = {}
        for subgraph in subgraphs:
            self.hoist_into(subgraph)
            for node, value in _constant_nodes(subgraph):
                constants.setdefault(id(value), _Constant(value, node.meta.get("val")))
        ordered = list(constants.values())
        for subgraph in subgraphs:
            if ordered:
                _replace_with_inputs(subgraph, ordered)
            self._taken[subgraph] = ordered
        return ordered


def _constant_nodes(gm: GraphModule) -> list[tuple[Node, torch.Tensor]]:
    values = ((n, _get_attr(gm, n.target)) for n in gm.graph.find_nodes(op="get_attr"))
    return [(n, value) for n, value in values if isinstance(value, torch.Tensor)]


def _replace_with_inputs(gm: GraphModule, constants: list[_Constant]) -> None:
    inputs = {}
    first_non_input = next(n for n in gm.graph.nodes if n.op != "placeholder")
    with gm.graph.inserting_before(first_non_input):
        for i, (value, example) in enumerate(constants):
            placeholder = inputs[id(value)] = gm.graph.placeholder(f"constant_{i}")
            placeholder.target = placeholder.name
            placeholder.meta["val"] = example
    nodes = _constant_nodes(gm)
    for node, value in nodes:
        node.replace_all_uses_with(inputs[id(value)])
        gm.graph.erase_node(node)
    for target in {node.target for node, _ in nodes}:
        _del_attr(gm, target)
    gm.recompile()


def _pass_constants(
    gm: GraphModule, call: Node, position: int | None, constants: list[_Constant]
) -> None:
    nodes = []
    for i, (value, example) in enumerate(constants):
        target = f"_{call.name}_constant{i}"
        while hasattr(gm, target):
            target += "_"
        gm.register_buffer(target, value)
        with gm.graph.inserting_before(call):
            node = gm.graph.get_attr(target)
        # The constant is named after the module that makes the call.
        if "nn_module_stack" in call.meta:
            node.meta["nn_module_stack"] = call.meta["nn_module_stack"].copy()
        node.meta["val"] = example
        nodes.append(node)

    if position is None:
        call.args = (*call.args, *nodes)
    else:
        given = call.args[position]
        call.update_arg(position, type(given)([*given, *nodes]))


def hoist_subgraph_constants_pass(gm: GraphModule) -> None:
    """Move the tensor constants of all nested subgraphs to ``gm``, in place."""
    _Hoister().hoist_into(gm)
