"""
When may a pass hand the users of a copy its source instead?

Post-grad graphs are functional, but storage is still observable: the caller
keeps the outputs, the epilogue writes to inputs, and some ops read strides.
"""

import operator
from collections.abc import Iterator, Sequence

import torch
from torch._library.utils import is_builtin
from torch.fx import Node
from torch.utils._ordered_set import OrderedSet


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


def _operator(node: Node) -> torch._ops.OpOverload | None:
    op = node.target
    if isinstance(op, torch._ops.OpOverloadPacket):  # the batch fusions call these
        op = getattr(op, op.overloads()[0])
    return op if isinstance(op, torch._ops.OpOverload) else None


def _may_alias_input(node: Node) -> bool:
    op = _operator(node)
    if op is not None and op.is_view:
        return op not in _STORAGE_OPS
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


def sees_storage(user: Node) -> bool:
    """Whether `user` may take more than values from its inputs, as a custom op can."""
    op = _operator(user)
    return (
        op is None or not is_builtin(op) or op._schema.is_mutable or op in _STORAGE_OPS
    )


def _base(node: Node) -> Node:
    while _may_alias_input(node):
        node = node.all_input_nodes[0]
    return node


def can_alias(result: Node, cat: Node, sources: Sequence[Node]) -> bool:
    """Whether `result`, which is `cat` or a split of it, may be `sources` instead."""
    observers = list(filter(sees_storage, readers(result)))
    if not observers:
        return True
    # The caller can keep a temporary that nothing but the cat reads.
    bases = OrderedSet(map(_base, sources))
    return (
        all(user.op == "output" for user in observers)
        and len(bases) == len(sources)
        and all(
            not sees_storage(base) and all(user is cat for user in readers(base))
            for base in bases
        )
    )
