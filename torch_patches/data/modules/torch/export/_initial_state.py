"""Tells ExecuTorch which mutated buffers must start from their exported value.

It stores no value for a mutated buffer, unless the placeholder asks for that.
"""

from typing import TYPE_CHECKING

import torch
from torch.fx import GraphModule, Node

from .graph_signature import ExportGraphSignature


if TYPE_CHECKING:
    from .exported_program import ExportedProgram


__all__ = ["keep_initial_values"]

aten = torch.ops.aten


def _whole_copy(node: Node) -> Node | None:
    while node.target in (aten.alias.default, aten.detach.default):
        node = node.all_input_nodes[0]
    return node if node.target is aten.copy.default else None


def keep_initial_values(
    gm: GraphModule, signature: ExportGraphSignature, source: "ExportedProgram"
) -> None:
    """Mark each buffer that is read, and replaced as a whole, as by an assignment.

    A cache that is filled in parts stays unmarked, and so out of the file.
    """
    nodes = {node.name: node for node in gm.graph.nodes}
    inputs = {fqn: nodes[name] for name, fqn in signature.inputs_to_buffers.items()}
    # In a program that was functional already, each mutation comes back as a copy.
    settled = set(source.graph_signature.buffers_to_mutate.values())
    for name, fqn in signature.buffers_to_mutate.items():
        if fqn in inputs and fqn not in settled and (copy := _whole_copy(nodes[name])):
            if any(user is not copy for user in inputs[fqn].users):
                inputs[fqn].meta["et_init_buffer"] = True
