"""Keeps autograd history out of the buffers that a functional program writes back."""

from typing import TYPE_CHECKING

import torch
from torch.fx import Graph, Node


if TYPE_CHECKING:
    from .exported_program import ExportedProgram


__all__ = ["detach_new_values"]

aten = torch.ops.aten


def _is_read_elsewhere(write: Node) -> bool:
    stack = write.meta.get("nn_module_stack")
    return any(user.meta.get("nn_module_stack") != stack for user in write.users)


def detach_new_values(graph: Graph, ep: "ExportedProgram", in_modules: bool) -> None:
    """Decomposition drops the detach or no_grad with which the model did this.

    ``in_modules`` says that ``graph`` still has its placeholders, and will be split.
    """
    if not (written := set(ep.graph_signature.buffers_to_mutate.values())):
        return
    inputs = [node for node in graph.nodes if node.op in ("placeholder", "get_attr")]
    if not any(getattr(n.meta.get("val"), "requires_grad", False) for n in inputs):
        return
    names = ep.graph_signature.inputs_to_buffers if in_modules else {}
    # A preserved signature leaves other modules no way to a value but through the buffer.
    is_sealed = in_modules and any(e.signature for e in ep.module_call_graph[1:])
    for write in graph.find_nodes(op="call_function", target=aten.copy_.default):
        buffer, value = write.args[:2]
        name = buffer.target if buffer.op == "get_attr" else names.get(buffer.name)
        if name not in written or (is_sealed and _is_read_elsewhere(write)):
            continue
        if buffer.meta["val"].is_floating_point() or buffer.meta["val"].is_complex():
            with graph.inserting_before(write):
                detached = graph.call_function(aten.detach.default, (value,))
            detached.meta.update(write.meta)
            write.update_arg(1, detached)
            # Within the call, gradients still pass through the new value.
            write.replace_all_uses_with(value)
