"""Whether the ``copy`` that gives module state its new value does anything else."""

import operator
from collections.abc import Collection

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from .graph_signature import ExportGraphSignature


__all__ = ["is_needed_copy"]

aten = torch.ops.aten
_DEPEND_ON_STRIDES = (
    aten.view,
    aten._unsafe_view,
    aten.view_as_complex,
    aten.as_strided,
    aten.as_strided_scatter,
)


def _are_equal(a: object, b: object) -> bool:
    return statically_known_true(sym_eq(a, b))


def _base_of(node: Node) -> Node:
    while node.target is operator.getitem or (
        isinstance(node.target, torch._ops.OpOverload) and node.target.is_view
    ):
        node = node.all_input_nodes[0]
    return node


def _feeds(node: Node, packets: Collection[object]) -> bool:
    seen, pending = {node}, [node]
    while pending:
        for user in pending.pop().users.keys() - seen:
            if getattr(user.target, "overloadpacket", None) in packets:
                return True
            seen.add(user)
            pending.append(user)
    return False


def _is_mutated_input(node: Node, signature: ExportGraphSignature) -> bool:
    return node.op == "placeholder" and (
        node.name in signature.user_inputs_to_mutate.values()
        or signature.inputs_to_buffers.get(node.name)
        in signature.buffers_to_mutate.values()
        or signature.inputs_to_parameters.get(node.name)
        in signature.parameters_to_mutate.values()
    )


def is_needed_copy(copy: Node, signature: ExportGraphSignature) -> bool:
    """Whether the program would change if the source of ``copy`` took its place."""
    source = copy.args[1]
    if not (
        isinstance(source, Node) and isinstance(source.meta.get("val"), torch.Tensor)
    ):
        return True
    before, after = source.meta["val"], copy.meta["val"]
    return (
        (before.dtype, before.device) != (after.dtype, after.device)
        or not _are_equal(before.shape, after.shape)
        # A node that is an output twice stands for one tensor: the state.
        or any(user.op == "output" for user in source.users)
        # The source may be overwritten before the state is.
        or _is_mutated_input(_base_of(source), signature)
        or (
            before.layout is torch.strided
            and not _are_equal(before.stride(), after.stride())
            and _feeds(copy, _DEPEND_ON_STRIDES)
        )
    )
