"""Finds the constants that are views of a parameter or buffer."""

from typing import Any

import torch
from torch.export.graph_signature import ExportGraphSignature, InputKind
from torch.fx import GraphModule, Node


__all__ = ["link_views_pass"]

aten = torch.ops.aten


def _memory(t: Any) -> object:
    if type(t) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(t):
        if t.numel() and not (t.is_nested or t.is_conj() or t.is_neg()):
            return t.untyped_storage(), t.dtype
    return None


def _is_whole(t: torch.Tensor) -> bool:
    """Whether an offset into its storage means the same in any copy of it."""
    return t.is_contiguous() and t.nbytes == t.untyped_storage().nbytes()


def _insert(user: Node, stack: Any, target: Any, base: Node, *args: Any) -> Node:
    with user.graph.inserting_before(user):
        node = user.graph.call_function(target, (base, *args))
    node.meta["val"] = target(base.meta["val"], *args)
    node.meta["nn_module_stack"] = dict(user.meta.get("nn_module_stack", stack))
    node.meta["torch_fn"] = target.__name__, f"OpOverload.{target.__name__}"
    if "stack_trace" in user.meta:
        node.meta["stack_trace"] = user.meta["stack_trace"]
    return node


def link_views_pass(
    gm: GraphModule,
    signature: ExportGraphSignature,
    constants: dict[str, Any],
    mod: torch.nn.Module,
) -> None:
    """Take each from its base on every call, so that it follows the base's changes."""
    state = dict(mod.named_parameters(remove_duplicate=False))
    state |= dict(mod.named_buffers(remove_duplicate=False))
    inputs = list(zip(signature.input_specs, gm.graph.find_nodes(op="placeholder")))
    # Of the names of a tied tensor, prefer the one that the graph uses.
    bases: dict[object, tuple[Node, Any]] = {
        memory: (node, t)
        for spec, node in sorted(inputs, key=lambda pair: bool(pair[1].users))
        if (memory := _memory(t := state.get(spec.target))) and _is_whole(t)
    }
    stacks = (node.meta.get("nn_module_stack") for node in gm.graph.nodes)
    root = list(next(filter(None, stacks), {"L__self__": ("", "")}).items())[:1]
    for spec, node in inputs:
        if spec.kind != InputKind.CONSTANT_TENSOR:
            continue
        if _memory(view := constants[spec.target]) not in bases:
            continue
        base, real = bases[_memory(view)]
        for user in list(node.users):
            new = base
            if real.requires_grad and not view.requires_grad:
                new = _insert(user, root, aten.detach.default, new)
            if not view.is_set_to(real):
                layout = list(view.shape), list(view.stride()), view.storage_offset()
                new = _insert(user, root, aten.as_strided.default, new, *layout)
            user.replace_input_with(node, new)
            if user.op == "output":
                signature.replace_all_uses(node.name, new.name)
        gm.graph.erase_node(node)
        signature.input_specs[:] = [s for s in signature.input_specs if s is not spec]
        del constants[spec.target]
    if len(inputs) > len(signature.input_specs):
        gm.recompile()
