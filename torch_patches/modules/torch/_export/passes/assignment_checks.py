"""Whether a program that copies into its state acts like a model that rebinds it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.utils._pytree as pytree
from torch._export.state_assignments import assign, storage
from torch._library.utils import zip_schema
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.fx.node import map_arg


__all__ = [
    "Assignment",
    "aliased_and_written",
    "builds_up",
    "fits",
    "is_cast_of_itself",
    "is_converted",
    "is_unchanged",
    "memory_of",
    "readers",
    "storages",
    "varying_memory",
    "written_by",
]

aten = torch.ops.aten
_CASTS = (aten.to, aten._to_copy, aten.type_as)
# These take only the shape, dtype or device of their first argument, or of the others.
_LIKE_FIRST = (
    *(aten.empty_like, aten.zeros_like, aten.ones_like, aten.full_like),
    *(aten.new_empty, aten.new_zeros, aten.new_ones, aten.new_full),
    *(aten.sym_size, aten.sym_numel, aten.sym_stride, aten._assert_tensor_metadata),
)
_LIKE_OTHERS = (aten.to, aten.type_as, aten.expand_as, aten.view_as, aten.reshape_as)
# Doing one of these again changes nothing.
_IDEMPOTENT = (
    *_CASTS,
    *(aten.tril, aten.triu, aten.masked_fill, aten.contiguous, aten.detach),
    *(aten.tril_, aten.triu_, aten.masked_fill_, aten.copy_, aten.fill_, aten.zero_),
)


class Assignment(NamedTuple):
    """The arguments of a call of ``assign``."""

    name: str
    old: Any
    new: Any
    is_parameter: bool
    holders: list[str]
    attributes: list[str]
    first: Any
    is_stash: bool


def _packet(node: Node) -> object:
    return getattr(node.target, "overloadpacket", None)


def _are_equal(a: object, b: object) -> bool:
    return statically_known_true(sym_eq(a, b))


def _may_be_equal(static: int, size: int | torch.SymInt) -> bool:
    if isinstance(size, torch.SymInt):
        return size.node.hint in (static, None)
    return size == static


def memory_of(node: Node) -> object:
    return storage(node.meta["val"])


def storages(nodes: Any) -> set[object]:
    """The memory of the tensors that some nodes stand for."""
    values = pytree.tree_leaves(map_arg(nodes, lambda node: node.meta.get("val")))
    return {storage(value) for value in values if isinstance(value, torch.Tensor)}


def written_by(node: Node) -> set[object]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return set()
    return storages(
        [
            value
            for argument, value in zip_schema(
                node.target._schema, node.args, node.kwargs
            )
            if argument.alias_info is not None and argument.alias_info.is_write
        ]
    )


def _data_inputs(node: Node) -> list[Node]:
    if _packet(node) in _LIKE_FIRST:
        return [arg for arg in node.all_input_nodes if arg is not node.args[0]]
    return (
        node.all_input_nodes[:1]
        if _packet(node) in _LIKE_OTHERS
        else node.all_input_nodes
    )


def readers(a: Assignment) -> Iterator[Node]:
    """The nodes that take the value with which the call began."""
    for state in a.old.graph.find_nodes(op="placeholder"):
        if memory_of(a.old) in storages(state):
            for user in state.users:
                if user.target is assign:
                    if user.args[2] is state:
                        yield user
                elif state in _data_inputs(user):
                    yield user


def is_unchanged(a: Assignment) -> bool:
    """As after ``self.buffer += 1``."""
    if a.new is None or memory_of(a.old) != memory_of(a.new):
        return False
    old, new = a.old.meta["val"], a.new.meta["val"]
    layouts = ((*t.shape, *t.stride(), t.storage_offset()) for t in (old, new))
    return (old.dtype, old.ndim) == (new.dtype, new.ndim) and _are_equal(*layouts)


def is_cast_of_itself(a: Assignment) -> bool:
    """As after ``self.buffer = self.buffer.to(x)``, which each call may as well repeat."""
    casts, node = set(), a.new
    while node is not None and _packet(node) in _CASTS:
        casts.add(node)
        node = node.args[0]
    return (
        node is a.old
        and set(readers(a)) <= casts
        and not any(written_by(n) & storages([a.old, a.new]) for n in node.graph.nodes)
    )


def is_converted(a: Assignment) -> bool:
    """Whether copy_ would cast or broadcast the new value."""
    old, new = a.old.meta["val"], a.new.meta["val"]
    if (old.dtype, old.ndim) != (new.dtype, new.ndim):
        return True
    return any(
        _are_equal(n, 1) and not _are_equal(m, 1) for m, n in zip(old.shape, new.shape)
    )


def builds_up(a: Assignment) -> bool:
    """Whether the next call could tell that forward changed the buffer after filling it.

    The trace does not show if the change was under ``if self.buffer is None``.
    """
    if a.first is None:
        return False
    steps, node = [], a.new
    while node is not a.first and _packet(node) in _IDEMPOTENT:
        steps.append(node)
        node = node.args[0]
    if node is not a.first:
        return True
    memory, is_read = storages([a.first, *steps]), False
    for node in a.first.graph.nodes:
        if node in steps or written_by(node) & memory:
            reads_itself = storages(node.args[1:]) & memory
            if is_read or reads_itself or _packet(node) not in _IDEMPOTENT:
                return True
        elif storages(_data_inputs(node)) & memory and not storages(node) & memory:
            is_read = True
    return False


def _reads_alike(reader: Node, a: Assignment) -> bool:
    """Whether ``reader`` widens and broadcasts the new value as storing it would."""
    if torch.Tag.pointwise not in getattr(reader.target, "tags", ()) or written_by(
        reader
    ):
        return False

    def value(node: Node) -> Any:
        is_old = memory_of(a.old) in storages(node)
        return (a.new if is_old else node).meta["val"]

    result = reader.target(
        *map_arg(reader.args, value), **map_arg(reader.kwargs, value)
    )
    traced = reader.meta["val"]
    return result.dtype == traced.dtype and _are_equal(result.shape, traced.shape)


def fits(a: Assignment) -> bool:
    """Whether the next call can read the new value from the memory of the old one."""
    if a.new is None:
        return False
    old, new = a.old.meta["val"], a.new.meta["val"]
    if (old.device, old.layout) != (new.device, new.layout):
        return False
    reading = list(readers(a))
    if old.dtype == new.dtype and old.ndim == new.ndim:
        # copy_ checks a dynamic size when it runs.
        equal = _may_be_equal if reading else _are_equal
        if all(map(equal, old.shape, new.shape)):
            return True
    return (
        new.ndim <= old.ndim
        and all(
            _are_equal(n, m) or _are_equal(n, 1)
            for m, n in zip(reversed(old.shape), reversed(new.shape))
        )
        and (not reading or torch.promote_types(old.dtype, new.dtype) == old.dtype)
        and all(_reads_alike(reader, a) for reader in reading)
    )


def aliased_and_written(
    graph: Graph, assignments: list[Assignment], state: set[object]
) -> list[str]:
    """Names that come to share memory in the model, in which forward then writes."""
    written = set().union(*map(written_by, graph.nodes))
    slots = {a.old: a for a in assignments}
    slot_with = {memory_of(old): old for old in slots}
    # What each assigned name, and the memory of all other state, holds in the model.
    held: dict[object, object] = {s: s for s in [*slots, *(state - slot_with.keys())]}
    for call in range(len(slots)):
        sources = {old: memory_of(a.new) for old, a in slots.items()}
        held |= {
            old: held.get(slot_with.get(source, source), (call, source))
            for old, source in sources.items()
        }
        groups = defaultdict(list)
        for slot, tensor in held.items():
            groups[tensor].append(slot)
        for group in groups.values():
            memory = {memory_of(s) if s in slots else s for s in group}
            if len(group) > 1 and memory & written:
                return [slots[s].name for s in group if s in slots]
    return []


def varying_memory(graph: Graph, varying: set[object]) -> set[object]:
    """The memory whose contents depend on ``varying``, on written state or on chance."""
    inputs = storages(graph.find_nodes(op="placeholder"))
    varying = varying | (inputs & set().union(*map(written_by, graph.nodes)))
    numbers: set[Node] = set()
    for node in graph.nodes:
        sources = _data_inputs(node)
        if (
            storages(sources) & varying
            or numbers.intersection(sources)
            or torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        ):
            varying |= storages(node) | written_by(node)
            numbers.add(node)
    return varying
