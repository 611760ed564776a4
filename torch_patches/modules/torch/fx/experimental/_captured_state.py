"""Tensors that the traced function writes to without having been given them.

These are the state of a model. The graph repeats the write on every call, so
tracing must not leave it behind, and cannot treat the value as a literal.
"""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, TYPE_CHECKING

import torch
from torch._subclasses._tensor_writes import storage_of
from torch.fx.experimental._traced_memory import (
    active_fake_mode,
    is_real,
    MemoryObserver,
)
from torch.utils._python_dispatch import _disable_current_modes


if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from torch import Tensor, UntypedStorage
    from torch.fx.experimental._traced_memory import Memory, TracedMemory


__all__ = ["CapturedState", "untraced"]


@contextmanager
def untraced() -> Iterator[None]:
    """Compute on real tensors, unseen by any mode."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        with torch._C._DisableFuncTorch():
            yield


class CapturedState(MemoryObserver):
    def __init__(self, traced: TracedMemory) -> None:
        self._traced = traced
        self._tensors: dict[int, tuple[Tensor, Memory]] = {}
        self._leaves: set[int] = set()
        self._layouts: dict[int, Tensor] = {}
        self._contents: dict[Memory, tuple[UntypedStorage, UntypedStorage]] = {}

    def __contains__(self, tensor: Tensor) -> bool:
        return id(tensor) in self._tensors

    def before_use(self, tensor: Tensor, memory: Memory) -> None:
        if memory.captured and not self._traced.is_traced(tensor):
            if is_real(tensor) and id(tensor) not in self._tensors:
                self._tensors[id(tensor)] = tensor, memory
                with torch._C.DisableTorchFunction():
                    if tensor.is_leaf:
                        self._leaves.add(id(tensor))

    def before_write(self, tensor: Tensor, memory: Memory) -> None:
        if active_fake_mode() is not None or not is_real(tensor):
            return
        if id(tensor) in self._tensors and id(tensor) not in self._layouts:
            with untraced():
                self._layouts[id(tensor)] = tensor.detach()
        # A subgraph cannot tell whether its operands are captured.
        if memory.captured or self._traced.parent is not None:
            self.save_contents(tensor, memory)

    def save_contents(self, tensor: Tensor, memory: Memory) -> None:
        if self._traced.parent is not None:
            self._traced.parent.mode.captured_state.save_contents(tensor, memory)
        elif memory not in self._contents:
            if (storage := storage_of(tensor)) is not None:
                with untraced():
                    self._contents[memory] = storage, storage.clone()

    def after_return(self, function: Callable[..., Any], result: Any) -> Any:
        for tensor, memory in self._tensors.values():
            if memory.captured and memory.baked and memory.written:
                raise RuntimeError(
                    f"A {tensor.dtype} tensor of shape {list(tensor.shape)} that is "
                    "not an input of the trace was read as a Python value and then "
                    "mutated, so that value would be wrong from the second call on. "
                    "Register the tensor as a buffer, or pass it as an input."
                )
        return result

    def close(self) -> None:
        with untraced():
            for memory, (storage, contents) in self._contents.items():
                if memory.captured:
                    if storage.nbytes() < contents.nbytes():
                        storage.resize_(contents.nbytes())
                    storage[: contents.nbytes()].copy_(contents)
            for key, layout in self._layouts.items():
                self._tensors[key][0].data = layout
            # Autograd sees the write even when a fake mode does not perform it.
            for key in self._leaves:
                tensor, _ = self._tensors[key]
                if not tensor.is_leaf and not tensor._is_view():
                    tensor.detach_()
        for record in (self._tensors, self._leaves, self._layouts, self._contents):
            record.clear()
