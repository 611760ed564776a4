"""Records in a traced graph what forward assigned to buffers and parameters.

Each assignment becomes a call of :func:`assign` at the end of the graph, which
``write_back_assignments_pass`` then turns into operators.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch._C._dynamo.guards import compute_overlapping_tensors
from torch.fx.experimental.proxy_tensor import (
    _ModuleStackTracer,
    get_proxy_mode,
    get_proxy_slot,
)


__all__ = [
    "AssignmentRecorder",
    "assign",
    "is_unset",
    "names_sharing",
    "plain_attributes",
    "state_tables",
    "storage",
    "version",
]

Table = dict[str, Any]


def storage(tensor: torch.Tensor) -> object:
    """Equal for tensors that are views of one allocation."""
    return tensor.untyped_storage() if torch._C._has_storage(tensor) else id(tensor)


def is_unset(value: object) -> bool:
    """None, or the empty tensor that models use in its place."""
    if isinstance(value, torch.Tensor) and not value.is_nested:
        return any(isinstance(size, int) and size == 0 for size in value.shape)
    return value is None


def state_tables(root: torch.nn.Module) -> Iterator[tuple[str, Table]]:
    """The buffers and the parameters of each module, and the prefix of their names."""
    for path, module in root.named_modules():
        prefix = f"{path}.".removeprefix(".").removeprefix("_export_root.")
        yield prefix, module._buffers
        yield prefix, module._parameters


def plain_attributes(root: torch.nn.Module) -> Iterator[tuple[str, Any]]:
    for module in root.modules():
        for name, value in vars(module).items():
            if name not in ("_buffers", "_parameters"):
                yield from ((name, leaf) for leaf in pytree.tree_leaves(value))


def names_sharing(tensor: Any, others: Iterable[tuple[str, Any]]) -> list[str]:
    """The names of those of ``others`` that a write to ``tensor`` would change."""
    return [
        name
        for name, other in others
        if isinstance(tensor, torch.Tensor)
        and isinstance(other, torch.Tensor)
        and storage(other) == storage(tensor)
        and (other is tensor or compute_overlapping_tensors([tensor, other], False))
    ]


def assign(
    name: str,
    old: torch.Tensor | None,
    new: torch.Tensor | None,
    holders: list[str],
    attributes: list[str],
    first: torch.Tensor | None = None,
    is_stash: bool = False,
) -> None:
    """Say that ``name`` began the call as ``old``, and ends it as ``new``.

    ``holders`` are the buffers and parameters in the memory of ``old``. ``attributes``
    are plain ones, through which some of the graph's reads of ``old`` may have come.

    Where ``old`` is unset, ``first`` is the tensor that filled the buffer, if forward went
    on to change it. ``is_stash`` says that forward never saw it unset.
    """
    mode = get_proxy_mode()
    functional = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FUNCTIONAL)
    if mode is None or functional is not None:
        return

    def proxy(tensor: torch.Tensor | None) -> torch.fx.Proxy | None:
        if tensor is None:
            return None
        if get_proxy_slot(tensor, mode.tracer, None) is None:
            tensor = tensor.detach()  # a constant, which this brings into the graph
        return get_proxy_slot(tensor, mode.tracer).proxy

    is_parameter = isinstance(old, torch.nn.Parameter)
    facts = is_parameter, holders, attributes, proxy(first), is_stash
    args = name, proxy(old), proxy(new), *facts
    mode.tracer.create_proxy("call_function", assign, args, {})


def version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


class AssignmentRecorder:
    """Calls :func:`assign` when ``root`` returns, for each name that has changed."""

    def __init__(self, root: torch.nn.Module) -> None:
        self._tables = [
            (p, table, dict(table.items())) for p, table in state_tables(root)
        ]
        self._first_values: dict[tuple[int, str], tuple[torch.Tensor, int]] = {}
        self._overwritten: list[str] = []
        self._hooks = [
            root.register_forward_hook(self._record),
            torch.nn.modules.module.register_module_buffer_registration_hook(
                self._note_first_value
            ),
        ]

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _note_first_value(self, module: torch.nn.Module, name: str, value: Any) -> None:
        if not is_unset(module._buffers.get(name)):
            return
        if isinstance(value, torch.Tensor):
            self._first_values[id(module._buffers), name] = value, version(value)
        if name in module._buffers:
            self._overwritten.append(name)

    def _is_stash(self, name: str) -> bool:
        """register_buffer reads the unset buffer that it overwrites. Did anything else?"""
        tracer = getattr(get_proxy_mode(), "tracer", None)
        if not isinstance(tracer, _ModuleStackTracer):
            return False
        return 0 < tracer.unset_reads.count(name) == self._overwritten.count(name)

    def _record(self, *_: object) -> None:
        state = [
            (prefix + name, tensor)
            for prefix, _, before in self._tables
            for name, tensor in before.items()
        ]
        for prefix, table, before in self._tables:
            after = dict(table.items())
            for name in before | after:
                old, new = before.get(name), after.get(name)
                if new is old:
                    continue
                first, filled_at = self._first_values.get((id(table), name), (None, 0))
                if first is not None and first is new and version(first) == filled_at:
                    first = None
                holders = names_sharing(old, state)
                is_stash = name in before and self._is_stash(name)
                assign(prefix + name, old, new, holders, [], first, is_stash)
