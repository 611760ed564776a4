"""Puts assignments to buffers into an exported graph, which replays no side effects."""

from typing import TYPE_CHECKING

import torch
from torch._export.state_assignments import assign, findings, state_tables

from .variables import TensorVariable, VariableTracker
from .variables.lists import BaseListVariable


if TYPE_CHECKING:
    from .output_graph import OutputGraph


__all__ = ["record_state_assignments"]


def _proxy(variable: VariableTracker | None) -> torch.fx.Proxy | None:
    variable = None if variable is None else variable.realize()
    return variable.as_proxy() if isinstance(variable, TensorVariable) else None


def record_state_assignments(output: "OutputGraph") -> None:
    if (found := findings.get()) is None:
        return
    effects = output.side_effects
    existing = (pair for pair in effects.id_to_variable.items() if pair[1].source)
    changed = {key: v for key, v in existing if effects.is_modified(v)}
    for prefix, table in state_tables(found.model):
        if (variable := changed.pop(id(table), None)) is None:
            continue
        before = {k.as_python_constant(): v for k, v in variable.original_items.items()}
        after = {k.vt.as_python_constant(): v for k, v in variable.items.items()}
        for name in before | after:
            if before.get(name) is not after.get(name):
                old, new = _proxy(before.get(name)), _proxy(after.get(name))
                if old is not new:
                    args = prefix + name, old, new
                    output.create_proxy("call_function", assign, args, {})
    for path, module in found.model.named_modules():
        changed.pop(id(module._non_persistent_buffers_set), None)
        stores = effects.store_attr_mutations.get(changed.get(id(module)), {})
        for name, value in stores.items():
            items = value.items if isinstance(value, BaseListVariable) else [value]
            if any(_proxy(item) is not None for item in items):
                found.attributes[f"{path}.{name}".removeprefix(".")] = None
    found.sets_flags = bool(changed)
