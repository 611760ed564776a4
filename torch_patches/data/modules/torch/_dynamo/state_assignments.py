"""Puts assignments to buffers into an exported graph, which replays no side effects."""

from typing import Any, TYPE_CHECKING

import torch
from torch._export.state_assignments import assign, findings, reachable, state_tables

from .variables import ConstDictVariable, TensorVariable, VariableTracker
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
    # Side effects lose track of an object that a branch was the first to read.
    tracked = set(map(id, effects.id_to_variable.values()))
    scope = {"G": output.global_scope, "L": output.local_scope}
    for source, cached in output.variable_tracker_cache.items():
        v = cached.unwrap()
        if id(v) not in tracked and v.mutation_type and effects.is_modified(v):
            changed[id(source.get_value(scope, {}, {}))] = v
    for prefix, table in state_tables(found.model):
        if (variable := changed.pop(id(table), None)) is None or not found.writes_back:
            continue
        before = {k.as_python_constant(): v for k, v in variable.original_items.items()}
        after = {k.vt.as_python_constant(): v for k, v in variable.items.items()}
        for name in before | after:
            if before.get(name) is not after.get(name):
                old, new = _proxy(before.get(name)), _proxy(after.get(name))
                if old is not new:
                    args = prefix + name, old, new
                    output.create_proxy("call_function", assign, args, {})
    for module in found.model.modules():
        changed.pop(id(module._non_persistent_buffers_set), None)
    found.sets_flags = bool(changed)
    held, seen = reachable(found.model), set()
    tensors = [f"{name}." for name, value in held if torch.is_tensor(value)]
    pending = [
        (name, changed[id(value)]) for name, value in held if id(value) in changed
    ]
    for name, variable in pending:
        is_new = id(variable := variable.realize()) not in seen
        seen.add(id(variable))
        items: Any = effects.store_attr_mutations.get(variable, {}).items()
        if isinstance(variable, BaseListVariable):
            items = list(enumerate(variable.items))
        elif isinstance(variable, ConstDictVariable):
            items = [(getattr(k.vt, "value", k), v) for k, v in variable.items.items()]
        pending += [(f"{name}.{key}".strip("."), v) for key, v in items if is_new]
        is_emptied = not items and any(t.startswith(f"{name}.") for t in tensors)
        # Under one name each, so that a list that is still filling up gains names.
        if is_new if isinstance(variable, TensorVariable) else is_emptied:
            found.attributes[name] = None
