"""Records what forward assigned to buffers and parameters, as calls of ``assign``."""

from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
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
    # Why a copy might not stand for the assignment to a name.
    doubts: dict[str, str] = field(default_factory=dict)
    # Plain attributes that were assigned a tensor, with the value that they had.
    attributes: dict[str, object] = field(default_factory=dict)
    sets_flags: bool = False


# None where nothing would write the assignments back.
findings: ContextVar[Findings | None] = ContextVar("findings", default=None)
CASTS = ("to", "_to_copy", "type_as")
_MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))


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


def plain_attributes(root: torch.nn.Module) -> dict[tuple[str, int], object]:
    return {
        (f"{path}.{name}".removeprefix("."), index): leaf
        for path, module in root.named_modules()
        for name in vars(module).keys() - _MODULE_INTERNALS
        for index, leaf in enumerate(pytree.tree_leaves(vars(module)[name]))
    }


def assign(name: str, old: torch.Tensor | None, new: torch.Tensor | None) -> None:
    """Say in the graph that ``name`` began the call as ``old``, and ends it as ``new``."""
    if (mode := get_proxy_mode()) is None or findings.get() is None:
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
    before, attributes = state_of(root), plain_attributes(root)

    def record(*_: object) -> None:
        found, after = findings.get() or Findings(root), state_of(root)
        changed = [n for n in before | after if before.get(n) is not after.get(n)]
        for name in changed:
            assign(name, before.get(name), after.get(name))
        for key, new in plain_attributes(root).items():
            if new is not (old := attributes.get(key)) and torch.is_tensor(new):
                found.attributes[key[0]] = old
            elif new is not old and isinstance(old, (int, float, str, type(None))):
                found.sets_flags = True
                # Export undoes the assignments, so no new flag may say they were made.
                if changed and isinstance(new, int) and key not in attributes:
                    path, name = key[0].rpartition(".")[::2]
                    vars(root.get_submodule(path)).pop(name, None)

    return wrapper.register_forward_hook(record)
