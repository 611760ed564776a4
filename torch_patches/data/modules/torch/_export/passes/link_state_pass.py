"""Finds the parameters and buffers that a graph reads as if they were constants."""

import torch
from torch._functorch._aot_autograd.input_output_analysis import _graph_output_names
from torch._functorch._aot_autograd.schemas import GraphSignature
from torch.fx.graph_module import _del_attr, _get_attr


__all__ = ["link_state_pass"]


def link_state_pass(
    gm: torch.fx.GraphModule, signature: GraphSignature, mod: torch.nn.Module
) -> None:
    """Read them from their inputs instead.

    Non-strict export swaps state for fake tensors only under its registered names. A
    list, a closure or any other reference still leads to the real tensor.
    """
    attributes = gm.graph.find_nodes(op="get_attr")
    if not attributes:
        return
    state = {
        **dict(mod.named_parameters(remove_duplicate=False)),
        **dict(mod.named_buffers(remove_duplicate=False)),
    }
    names = signature.inputs_to_parameters | signature.inputs_to_buffers
    # Of the names of a tied tensor, the tracer uses the last.
    inputs = {
        id(state[names[node.name]]): node
        for node in gm.graph.find_nodes(op="placeholder")
        if node.name in names
    }
    linked = [(n, inputs.get(id(_get_attr(gm, n.target)))) for n in attributes]
    linked = [(node, placeholder) for node, placeholder in linked if placeholder]
    for node, placeholder in linked:
        node.replace_all_uses_with(placeholder)
        gm.graph.erase_node(node)
    if linked:
        for target in {node.target for node, _ in linked}:
            _del_attr(gm, target)
        signature.user_outputs = _graph_output_names(gm)
        gm.recompile()
