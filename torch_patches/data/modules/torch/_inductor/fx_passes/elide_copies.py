"""
When may a pass hand the users of a copy its source instead?

Post-grad graphs are functional, but storage is still observable: the caller
keeps the outputs, the epilogue writes to inputs, and some ops read strides.
`can_alias` answers by following views, so it also serves nodes without a value.
`VisibleStorages` answers from the values, for a pass that removes copy after copy.
"""

import operator
from collections.abc import Iterator, Sequence

import torch
from torch._library.utils import is_builtin
from torch.fx import Graph, Node
from torch.utils._ordered_set import OrderedSet

from ..fx_utils import get_node_storage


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


def needs_own_storage(node: Node) -> bool:
    return any(map(sees_storage, readers(node)))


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


class VisibleStorages:
    """The storages of a graph's inputs, state and outputs, and of what it writes back.

    They are read up front, because a replacement may overwrite a node's value.
    """

    def __init__(self, graph: Graph) -> None:
        self._storage = {node: get_node_storage(node) for node in graph.nodes}
        self._joined: dict[int | None, int | None] = {}
        nodes = [*graph.find_nodes(op="placeholder")]
        for node in graph.nodes:
            if node.op == "get_attr":
                nodes.append(node)
            elif node.op == "output" or node.target is torch.ops.aten.copy_.default:
                nodes += node.all_input_nodes
        self._visible = OrderedSet(self._storage[node] for node in nodes)
        self._visible.discard(None)

    def _find(self, node: Node) -> int | None:
        storage = self._storage.get(node)
        while storage in self._joined:
            storage = self._joined[storage]
        return storage

    def try_join(self, node: Node, replacement: Node) -> bool:
        """Note that `replacement` stands in for `node`, unless that could be seen."""
        old, new = self._find(node), self._find(replacement)
        if old is None or new is None or old == new:
            return True
        if old in self._visible:
            if new in self._visible:
                return False
            self._visible.add(new)
        self._joined[old] = new
        return True
