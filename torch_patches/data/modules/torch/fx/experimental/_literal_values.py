"""The values of small tensors that a graph computes from literals alone.

Fake tensors only know the values of single elements, so a list of static sizes
looks like data. When such a tensor is read, the nodes that made it and wrote
to it run again on real tensors. That gives what the graph would compute.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from weakref import WeakSet

import torch
import torch.utils._pytree as pytree
from torch import Tensor
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses._tensor_writes import written_arguments, written_nodes
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import map_arg, Node
from torch.utils._python_dispatch import _disable_current_modes, TorchDispatchMode


__all__ = ["count_as_data", "read_literal"]

aten = torch.ops.aten

_MAX_NUMEL = 256
# These take only the dtype and the device from their first argument
_NEW_METHODS = ("new_empty", "new_full", "new_ones", "new_tensor", "new_zeros")
_IN_PLACE_OPERATORS = (
    *("setitem", "iadd", "isub", "imul", "imatmul", "itruediv", "ifloordiv", "imod"),
    *("ipow", "iand", "ior", "ixor", "ilshift", "irshift"),
)
_data: WeakSet[Node] = WeakSet()


class _NotLiteral(Exception):
    pass


def count_as_data(nodes: Iterable[Node]) -> None:
    """For results that may be written to more often than their graph shows."""
    _data.update(nodes)


class _RepeatableOpsOnly(TorchDispatchMode):
    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        if is_random or func.namespace not in ("aten", "prim", "prims"):
            raise _NotLiteral
        return func(*args, **(kwargs or {}))


def _tensors(value: object) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, Tensor)]


def _fakes(node: Node) -> list[Tensor]:
    return _tensors(node.meta.get("example_value", node.meta.get("val")))


def _is_small(fake: Tensor) -> bool:
    return (
        isinstance(fake, FakeTensor)  # Python only; noqa: ISINSTANCE_FAKE_TENSOR
        and fake.layout == torch.strided
        and isinstance(fake.numel(), int)
        and fake.numel() <= _MAX_NUMEL
        and not fake.is_meta
        and (fake.is_cpu or not fake.fake_mode.avoid_device_init)
    )


def _is_torch_call(node: Node) -> bool:
    if node.op != "call_function":
        return node.op == "call_method"
    package = (getattr(node.target, "__module__", None) or "").partition(".")[0]
    is_torch = package in ("torch", "_operator")
    return is_torch and not isinstance(node.target, HigherOrderOperator)


def _is_new_method(node: Node) -> bool:
    if isinstance(node.target, OpOverload):
        return node.target.overloadpacket.__name__ in _NEW_METHODS
    return node.op == "call_method" and node.target in _NEW_METHODS


def _maybe_written(call: Node) -> list[Any]:
    """The arguments that a call is not known to leave alone."""
    target = call.target
    if isinstance(target, OpOverload):
        return written_nodes(call)
    # Dynamo's calls have no schema, but most bind the ATen operator of their name
    name = target if call.op == "call_method" else getattr(target, "__name__", "")
    if target is getattr(operator, name, None):
        return [call.args[0]] if name in _IN_PLACE_OPERATORS else []
    is_binding = target is getattr(torch._C._VariableFunctions, name, None)
    if (is_binding or call.op == "call_method") and hasattr(aten, name):
        packet = getattr(aten, name)
        ops = [getattr(packet, overload) for overload in packet.overloads()]
        return [call.kwargs, *(written_arguments(op, call.args, {}) for op in ops)]
    return call.all_input_nodes


def _writers(node: Node, visited: set[Node]) -> Iterator[Node]:
    """The nodes that may write to the result of ``node``, through any later alias."""
    fakes, aliases = _fakes(node), [node]

    def is_alias(other: Node) -> bool:
        return any(torch._C._is_alias_of(a, b) for a in _fakes(other) for b in fakes)

    while aliases:
        if (alias := aliases.pop()) in visited:
            continue
        visited.add(alias)
        for user in alias.users:
            if alias in pytree.tree_leaves(_maybe_written(user)):
                yield user
            # set_ makes an alias of its other argument
            aliases += filter(is_alias, (user, *user.all_input_nodes))


def _history(node: Node, root: object) -> tuple[set[Node], dict[Node, Any]]:
    """The calls that decide the value of ``node``, and the literals that they read."""
    calls: set[Node] = set()
    literals: dict[Node, Any] = {}
    visited: set[Node] = set()
    pending = [node]
    while pending:
        if (call := pending.pop()) in calls:
            continue
        is_repeatable = _is_torch_call(call) and call not in _data
        if not (is_repeatable and all(map(_is_small, _fakes(call)))):
            raise _NotLiteral
        calls.add(call)
        pending += _writers(call, visited)
        inputs = call.all_input_nodes
        if call.target is aten.lift_fresh_copy.default and inputs[0].op == "get_attr":
            literal = operator.attrgetter(inputs[0].target)(root)
            # Memory that belongs to an array may change between calls
            if type(literal) is not Tensor or not literal.untyped_storage().resizable():
                raise _NotLiteral
            literals[inputs[0]] = literal
        elif _is_new_method(call):
            map_arg((call.args[1:], call.kwargs), pending.append)
        else:
            pending += inputs
    return calls, literals


def _run(call: Node, values: dict[Node, Any]) -> Any:
    args = call.args
    if _is_new_method(call):
        (like,) = _fakes(call)
        args = (torch.empty(0, dtype=like.dtype, device=like.fake_device), *args[1:])
    args, kwargs = map_arg((args, call.kwargs), values.__getitem__)
    if call.op == "call_method":
        result = getattr(args[0], call.target)(*args[1:], **kwargs)
    else:
        result = call.target(*args, **kwargs)
    # Autocast or the default dtype may have been another when the call was traced
    if any(a.dtype != b.dtype for a, b in zip(_tensors(result), _fakes(call))):
        raise _NotLiteral
    return result


def read_literal(read: Callable[[Tensor], Any], node: Node, root: object = None) -> Any:
    """``read`` of what ``node`` holds at the end of the graph so far, or None.

    The graph is Dynamo's, or one of ATen operators whose constants ``root`` has.
    """
    try:
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            calls, values = _history(node, root)
            with _RepeatableOpsOnly():
                for call in sorted(calls):
                    values[call] = _run(call, values)
            return read(values[node])
    except _NotLiteral:
        return None
