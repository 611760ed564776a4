"""Records what forward assigned to buffers and parameters, as calls of ``assign``."""

import sys
from collections import deque
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.fx.node import map_arg, Node


@dataclass
class Findings:
    """What one trace leaves open about later calls."""

    model: torch.nn.Module
    left_out: frozenset[str] = frozenset()
    writes_back: bool = True
    # Why a copy might not stand for the assignment to a name.
    doubts: dict[str, str] = field(default_factory=dict)
    # Plain attributes that were assigned a tensor, with the value that they had.
    attributes: dict[str, object] = field(default_factory=dict)
    sets_flags: bool = False
    # The positions of the flat arguments that later calls of the model ignore.
    read_once: frozenset[int] = frozenset()


# None where nothing would write the assignments back.
findings: ContextVar[Findings | None] = ContextVar("findings", default=None)
CASTS = ("to", "_to_copy", "type_as")
_MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))
# Packages whose objects, such as loggers and queues, are not the state of a model.
_OPAQUE = {"torch", *sys.stdlib_module_names} - {"argparse", "collections", "types"}


def op_name(node: Node) -> str:
    return getattr(node.target, "__name__", "").partition(".")[0]


def storages(tree: Any) -> set[object]:
    """The memory of some tensors, or of the nodes that stand for them."""
    values = pytree.tree_leaves(map_arg(tree, lambda node: node.meta.get("val")))
    return {
        t.untyped_storage()._cdata if torch._C._has_storage(t) else id(t)
        for t in filter(torch.is_tensor, values)
    }


def layout(t: Any) -> tuple[Any, ...]:
    """Equal for tensors that are the same view of the same memory."""
    if not torch.is_tensor(t) or t.layout != torch.strided or t.is_nested:
        return (id(t),)
    return *storages(t), t.dtype, t.is_conj(), t.storage_offset(), *t.shape, *t.stride()


def state_tables(root: torch.nn.Module) -> Iterator[tuple[str, dict[str, Any]]]:
    """The buffers and the parameters of each module, and the prefix of their names."""
    for path, module in root.named_modules():
        for table in (module._buffers, module._parameters):
            yield f"{path}.".removeprefix("."), table


def state_of(root: torch.nn.Module) -> dict[str, Any]:
    return {p + name: t for p, table in state_tables(root) for name, t in table.items()}


def entries(value: Any) -> list[tuple[Any, Any]]:
    """What a container holds. An object holds its ``__dict__``, under no key."""
    if issubclass(kind := type(value), dict):
        return [pair for pair in dict.items(value) if pair[0] not in _MODULE_INTERNALS]
    if issubclass(kind, (list, tuple, deque)):
        return list(enumerate(value))
    is_opaque = str(kind.__module__).partition(".")[0] in _OPAQUE
    is_opaque |= issubclass(kind, (torch.Tensor, ModuleType, type))
    is_plain = issubclass(kind, torch.nn.Module) or not is_opaque
    return [("", vars(value))] if is_plain and kind.__dictoffset__ else []


def reachable(root: torch.nn.Module) -> list[tuple[str, Any]]:
    """The modules, and all that their plain attributes lead to, with dotted names."""
    found, seen = list[tuple[str, Any]](root.named_modules()), set()
    for name, value in found:
        if id(value) not in seen:
            seen.add(id(value))
            found += [(f"{name}.{k}".strip("."), item) for k, item in entries(value)]
    return found


def assign(name: str, old: torch.Tensor | None, new: torch.Tensor | None) -> None:
    """Say in the graph that ``name`` began the call as ``old``, and ends it as ``new``."""
    found = findings.get()
    if (mode := get_proxy_mode()) is None or not (found and found.writes_back):
        return
    args: list[Any] = [name, old, None if old is None else new]
    for index, t in enumerate(args):
        if isinstance(t, torch.Tensor):
            # detach() brings a constant into the graph.
            t = t if get_proxy_slot(t, mode.tracer, None) else t.detach()
            args[index] = get_proxy_slot(t, mode.tracer).proxy
    mode.tracer.create_proxy("call_function", assign, tuple(args), {})


def record_assignments(wrapper: torch.nn.Module, root: torch.nn.Module) -> Any:
    """Compare the state of ``root`` with what it is now, when ``wrapper`` returns."""
    found = findings.get() or Findings(root)
    before, held = state_of(root), dict(reachable(found.model))

    def record(*_: object) -> None:
        for name in before | (after := state_of(root)):
            if before.get(name) is not after.get(name):
                assign(name, before.get(name), after.get(name))
        for name in held | (holds := dict(reachable(found.model))):
            if (old := held.get(name)) is (new := holds.get(name)):
                continue
            if torch.is_tensor(old) or torch.is_tensor(new):
                found.attributes[name] = old if torch.is_tensor(new) else None
            elif isinstance(old, (int, float, str, type(None))):
                found.sets_flags = True

    return wrapper.register_forward_hook(record)
