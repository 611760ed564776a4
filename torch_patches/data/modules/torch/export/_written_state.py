"""Find the parameters, buffers and constants that a program writes to."""

import operator
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch._subclasses._tensor_writes import written_nodes
from torch.fx import GraphModule, Node


__all__ = ["written_state"]


def _written_operands(gm: GraphModule, node: Node) -> list[Any]:
    if isinstance(node.target, torch._ops.OpOverload):
        return written_nodes(node)
    operands = pytree.tree_leaves(node.args)
    for operand in node.all_input_nodes:
        name = operand.target if operand.op == "get_attr" else ""
        if isinstance(subgraph := getattr(gm, name, None), GraphModule):
            if _written_inputs(subgraph):
                return operands
    return []


def _is_alias(node: Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return node.target is operator.getitem
    return any(result.alias_info for result in node.target._schema.returns)


def _written_inputs(gm: GraphModule) -> set[str]:
    names = set()
    for node in gm.graph.nodes:
        for written in _written_operands(gm, node):
            while isinstance(written, Node) and _is_alias(written):
                written = written.args[0]
            if isinstance(written, Node) and written.op == "placeholder":
                names.add(written.name)
    return names


def written_state(ep: "torch.export.ExportedProgram") -> list[Any]:
    signature, names = ep.graph_signature, _written_inputs(ep.graph_module)
    targets = {spec.target for spec in signature.output_specs}
    targets |= {spec.target for spec in signature.input_specs if spec.arg.name in names}
    state = {**ep.state_dict, **ep.constants}
    return [value for name, value in state.items() if name in targets]
