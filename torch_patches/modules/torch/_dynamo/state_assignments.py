"""Puts assignments to buffers into an exported graph, which replays no side effects."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TYPE_CHECKING
from weakref import WeakKeyDictionary

import torch
from torch._export.state_assignments import (
    assign,
    is_unset,
    names_sharing,
    plain_attributes,
    state_tables,
    version,
)

from .variables import TensorVariable, VariableTracker


if TYPE_CHECKING:
    from .output_graph import OutputGraph


__all__ = ["note_lookup", "record_state_assignments"]


@dataclass
class _FirstUse:
    """What forward did with a buffer that began the call unset."""

    saw_unset: bool = False
    first: torch.fx.Proxy | None = None
    version: int = 0


# By trace, then by the id of a module's buffers and a name.
_first_uses: WeakKeyDictionary[object, dict[tuple[int, str], _FirstUse]]
_first_uses = WeakKeyDictionary()


def _state(root: torch.nn.Module) -> Iterator[tuple[str, Any]]:
    for prefix, table in state_tables(root):
        yield from ((prefix + name, tensor) for name, tensor in table.items())


def _proxy(variable: VariableTracker | None) -> torch.fx.Proxy | None:
    variable = None if variable is None else variable.realize()
    return variable.as_proxy() if isinstance(variable, TensorVariable) else None


def note_lookup(output: "OutputGraph", module: Any, name: str) -> None:
    """register_buffer looks up the name that it sets, so this sees stores as well."""
    table = vars(module).get("_buffers")  # a module that forward creates has none
    if table is None or not is_unset(table.get(name)):
        return
    uses = _first_uses.setdefault(output.root_tracer, {})
    use = uses.setdefault((id(table), name), _FirstUse())
    if use.first is not None:
        return
    frame = output.current_tx
    if frame.f_code is not torch.nn.Module.register_buffer.__code__:
        use.saw_unset = True
    elif (value := _proxy(frame.symbolic_locals["tensor"])) is not None:
        use.first, use.version = value, version(value.node.meta["example_value"])


def _first_use_facts(
    use: _FirstUse | None, new: torch.fx.Proxy | None, was_registered: bool
) -> tuple[torch.fx.Proxy | None, bool]:
    """The last two arguments of ``assign``."""
    if use is None or use.first is None or new is None:
        return None, False
    value, first = (proxy.node.meta["example_value"] for proxy in (new, use.first))
    is_same = value is first and version(value) == use.version
    return None if is_same else use.first, was_registered and not use.saw_unset


def record_state_assignments(output: "OutputGraph") -> None:
    root = output.local_scope.get("self")
    if not isinstance(root, torch.nn.Module):
        return
    uses = _first_uses.pop(output.root_tracer, {})
    for prefix, table in state_tables(root):
        if table not in output.side_effects:
            continue
        variable = output.side_effects[table]
        if not output.side_effects.is_modified(variable):
            continue
        before = {k.as_python_constant(): v for k, v in variable.original_items.items()}
        after = {k.vt.as_python_constant(): v for k, v in variable.items.items()}
        for name in before | after:
            if before.get(name) is after.get(name):
                continue
            old, new = _proxy(before.get(name)), _proxy(after.get(name))
            if old is not new:
                holders = names_sharing(table.get(name), _state(root))
                # Dynamo has one variable for a tensor, by whichever name it is read.
                attributes = names_sharing(table.get(name), plain_attributes(root))
                use = uses.get((id(table), name))
                facts = _first_use_facts(use, new, name in before)
                args = prefix + name, old, new, holders, attributes, *facts
                output.create_proxy("call_function", assign, args, {})
