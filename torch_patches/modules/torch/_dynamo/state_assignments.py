"""Puts assignments to buffers into an exported graph, which replays no side effects."""

from collections.abc import Iterator
from typing import Any, TYPE_CHECKING

import torch
import torch.utils._pytree as pytree
from torch._export.state_assignments import assign, names_sharing, state_tables

from .variables import TensorVariable, VariableTracker


if TYPE_CHECKING:
    from .output_graph import OutputGraph


__all__ = ["record_state_assignments"]


def _state(root: torch.nn.Module) -> Iterator[tuple[str, Any]]:
    for prefix, table in state_tables(root):
        yield from ((prefix + name, tensor) for name, tensor in table.items())


def _attributes(root: torch.nn.Module) -> Iterator[tuple[str, Any]]:
    """Dynamo has one variable for a tensor, by whichever name forward reads it."""
    for module in root.modules():
        for name, value in vars(module).items():
            if name not in ("_buffers", "_parameters"):
                yield from ((name, leaf) for leaf in pytree.tree_leaves(value))


def _proxy(variable: VariableTracker | None) -> torch.fx.Proxy | None:
    variable = None if variable is None else variable.realize()
    return variable.as_proxy() if isinstance(variable, TensorVariable) else None


def record_state_assignments(output: "OutputGraph") -> None:
    root = output.local_scope.get("self")
    if not isinstance(root, torch.nn.Module):
        return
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
                attributes = names_sharing(table.get(name), _attributes(root))
                args = prefix + name, old, new, holders, attributes
                output.create_proxy("call_function", assign, args, {})
