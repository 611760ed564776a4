"""Which memory has been written while tracing, real or fake."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import torch
from torch._C._functorch import get_unwrapped, is_functorch_wrapped_tensor


if TYPE_CHECKING:
    from collections.abc import Iterable

    from torch import Tensor, UntypedStorage


__all__ = ["BorrowedMemory", "WrittenMemory", "storage_of"]


def storage_of(tensor: Tensor) -> UntypedStorage | None:
    """The storage that ``tensor`` shares with its aliases, if its layout has one."""
    while is_functorch_wrapped_tensor(tensor):
        tensor = get_unwrapped(tensor)
    if not torch._C._has_storage(tensor):
        return None
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def _span(tensor: Tensor) -> tuple[float, float]:
    """The bytes of its storage between which ``tensor`` lies."""
    with torch._C.DisableTorchFunction():
        if tensor.is_nested or is_functorch_wrapped_tensor(tensor):
            return 0, math.inf
        start, sizes, strides = tensor.storage_offset(), tensor.shape, tensor.stride()
        if not all(type(n) is int for n in (start, *sizes, *strides)):
            return 0, math.inf
        last = start + sum((size - 1) * step for size, step in zip(sizes, strides))
        return start * tensor.element_size(), (last + 1) * tensor.element_size()


class WrittenMemory:
    """Tells whether a tensor overlaps one that was written."""

    def __init__(self) -> None:
        self._spans: WeakKeyDictionary[UntypedStorage, set[tuple[float, float]]] = (
            WeakKeyDictionary()
        )

    def add(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            if (storage := storage_of(tensor)) is not None:
                self._spans.setdefault(storage, set()).add(_span(tensor))

    def holds(self, value: object, borrowed: BorrowedMemory | None = None) -> bool:
        if not self._spans or not isinstance(value, torch.Tensor):
            return False
        if borrowed is None:
            mode = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
            borrowed = mode and mode.fake_tensor_converter.borrowed_memory
        for storage in (storage_of(value), borrowed and borrowed.stand_in(value)):
            if storage in self._spans:
                start, end = _span(value)
                if any(a < end and start < b for a, b in self._spans[storage]):
                    return True
        return False


class BorrowedMemory:
    """Real memory that a fake mode may read but does not own.

    A write to it only reaches the fake tensors that stand in for it, so from
    then on the real data is out of date.
    """

    def __init__(self) -> None:
        self._stand_ins: WeakKeyDictionary[UntypedStorage, UntypedStorage] = (
            WeakKeyDictionary()
        )
        self._written = WrittenMemory()

    def __contains__(self, real: Tensor) -> bool:
        return storage_of(real) in self._stand_ins

    def add(self, real: Tensor, fake: Tensor) -> None:
        real_storage, fake_storage = storage_of(real), storage_of(fake)
        if real_storage is not None and fake_storage is not None:
            self._stand_ins[real_storage] = fake_storage

    def stand_in(self, real: Tensor) -> UntypedStorage | None:
        storage = storage_of(real)
        return None if storage is None else self._stand_ins.get(storage)

    def note_writes(self, tensors: Iterable[Tensor]) -> None:
        self._written.add(tensors)

    def is_out_of_date(self, real: Tensor) -> bool:
        return self._written.holds(real, self)
