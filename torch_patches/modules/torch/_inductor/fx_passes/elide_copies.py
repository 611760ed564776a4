"""
When may a pass hand the users of a copy its source instead?

Post-grad graphs are functional, but storage is still observable: the caller
keeps the outputs, the epilogue writes to inputs, and some ops read strides.
"""

import operator
from collections.abc import Iterator

import torch
from torch.fx import Node
from torch.utils._ordered_set import OrderedSet


__all__ = ["is_only_read", "readers"]

aten = torch.ops.aten

_STORAGE_OPS = OrderedSet(
    [
        aten.as_strided.default,
        aten.as_strided_copy.default,
        aten.as_strided_scatter.default,
        aten.resize.default,
        aten.sym_storage_offset.default,
        aten.sym_stride.int,
        aten.view.dtype,
        aten.view_as_complex.default,
    ]
)

# Views whose schema does not say so.
_UNDECLARED_VIEWS = OrderedSet(
    [
        aten._unsafe_view.default,
        aten.unsafe_split.Tensor,
        aten.unsafe_split_with_sizes.default,
        operator.getitem,
    ]
)


def _may_alias_input(node: Node) -> bool:
    if isinstance(node.target, torch._ops.OpOverload) and node.target.is_view:
        return node.target not in _STORAGE_OPS
    return node.target in _UNDECLARED_VIEWS


def readers(node: Node) -> Iterator[Node]:
    """The users of `node` and of its views, without the views themselves."""
    pending = [node]
    while pending:
        for user in pending.pop().users:
            if _may_alias_input(user):
                pending.append(user)
            else:
                yield user


def is_only_read(node: Node) -> bool:
    """Whether the graph takes nothing but values from `node` and its views."""
    return all(
        isinstance(user.target, torch._ops.OpOverload)
        # Collectives have functional schemas, but work in their input's storage.
        and "c10d" not in user.target.namespace
        and not user.target._schema.is_mutable
        and user.target not in _STORAGE_OPS
        for user in readers(node)
    )
