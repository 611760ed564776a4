"""Hides from AOTAutograd the names of a shared tensor that a graph does not use."""

from collections import Counter

import torch


__all__ = ["untie_unread_aliases"]


def _is_plain(value: torch.Tensor) -> bool:
    return (
        type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.layout is torch.strided
        and not (value.is_quantized or value.is_nested)
    )


def untie_unread_aliases(gm: torch.fx.GraphModule) -> None:
    """Put a stand-in under each such name of ``gm``, which is then only fit to trace.

    AOTAutograd cannot export a graph that mutates one of two aliased inputs, even if
    the other is unused. The program's own state stays tied, so both names see a write.
    """
    used = {node.target for node in gm.graph.find_nodes(op="get_attr") if node.users}
    state = {
        **dict(gm.named_parameters(remove_duplicate=False)),
        **dict(gm.named_buffers(remove_duplicate=False)),
    }
    state = {name: tensor for name, tensor in state.items() if _is_plain(tensor)}
    holders = Counter(tensor.untyped_storage() for tensor in state.values())
    for name, tensor in state.items():
        if name not in used and holders[tensor.untyped_storage()] > 1:
            stand_in = tensor.new_empty(()).expand(tensor.shape)
            if isinstance(tensor, torch.nn.Parameter):
                stand_in = torch.nn.Parameter(stand_in, tensor.requires_grad)
            owner, _, field = name.rpartition(".")
            setattr(gm.get_submodule(owner), field, stand_in)
