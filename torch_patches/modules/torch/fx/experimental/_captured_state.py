"""Watches the tensors that a traced function uses without having been given them.

These are the state of a model, and the graph repeats its writes on every call.
"""

from __future__ import annotations

import operator
from contextlib import contextmanager
from typing import TYPE_CHECKING
from weakref import WeakSet

import torch
from torch import Tensor
from torch._subclasses._tensor_writes import storage_of
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import _disable_current_modes


if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx import Node, Tracer


__all__ = ["CapturedState"]


def _active_fake_mode() -> FakeTensorMode | None:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)


def _scalar_value(tensor: Tensor) -> object:
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and not tensor.is_meta
        return tensor.item() if is_plain and tensor.numel() == 1 else None


class CapturedState:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._written: WeakSet[torch.UntypedStorage] = WeakSet()
        self._without_grad: dict[int, Tensor] = {}
        self._read: dict[int, tuple[Tensor, object]] = {}
        self._visited: set[Node] = set()

    def note_writes(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            if (storage := storage_of(tensor)) is not None:
                self._written.add(storage)
            if _active_fake_mode() is not None:
                with torch._C.DisableTorchFunction():
                    base = tensor if tensor._base is None else tensor._base
                    if not is_fake(base) and not base.requires_grad:
                        self._without_grad[id(base)] = base

    def note_read(self, arguments: Iterable[object]) -> None:
        """A Python value, which the graph will hold as a literal, came from these."""
        pending = [a.node if isinstance(a, torch.fx.Proxy) else a for a in arguments]
        while pending:
            source = pending.pop()
            if isinstance(source, Tensor):
                self._read.setdefault(id(source), (source, _scalar_value(source)))
            elif isinstance(source, torch.fx.Node) and source not in self._visited:
                self._visited.add(source)
                if source.op == "get_attr":
                    pending.append(
                        operator.attrgetter(source.target)(self._tracer.root)
                    )
                elif isinstance(source.meta.get("val"), Tensor):
                    pending += source.all_input_nodes

    @contextmanager
    def watch(self) -> Iterator[None]:
        try:
            yield
            for tensor, value in self._read.values():
                if self._has_changed(tensor, value):
                    raise RuntimeError(
                        f"A {tensor.dtype} tensor of shape {list(tensor.shape)} that "
                        "is not an input of the trace was read as a Python value and "
                        "then mutated, so the graph would be wrong from the second call "
                        "on. If only the first call mutates it, call the function once "
                        "before tracing. Otherwise compute with the tensor itself."
                    )
        finally:
            # Autograd records a write even when a fake mode does not perform it.
            with torch._C.DisableTorchFunction(), _disable_current_modes():
                for tensor in self._without_grad.values():
                    if tensor.grad_fn is not None:
                        tensor.detach_()
            self._without_grad.clear()
            self._read.clear()

    def _has_changed(self, tensor: Tensor, value: object) -> bool:
        written = storage_of(tensor) in self._written
        if (fake_mode := _active_fake_mode()) is None:
            return written and (value is None or value != _scalar_value(tensor))
        stand_in = fake_mode.fake_tensor_converter.borrowed_memory.stand_in(tensor)
        return written or stand_in in self._written
