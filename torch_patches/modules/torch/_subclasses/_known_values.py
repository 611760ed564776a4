"""Finds the known values that a write makes untrue.

Tracers record a value per tensor, but a write reaches every alias of that
tensor. So these records go by storage.
"""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

import torch
from torch._subclasses._tensor_writes import storage_of


if TYPE_CHECKING:
    from collections.abc import Iterable

    from torch import Tensor, UntypedStorage
    from torch._subclasses._tensor_writes import BorrowedMemory
    from torch._subclasses.fake_tensor import FakeTensor


__all__ = ["KnownValues", "StaleMemory", "forget_memos"]


def forget_memos(fake: FakeTensor) -> None:
    """Drop the symbols that stand for results computed from the data of ``fake``."""
    fake.item_memo = None
    fake.nonzero_memo = None
    fake.unique_memo = None
    fake.unique_consecutive_memo = None


class KnownValues:
    """The fake tensors of one mode that have a constant or a memo."""

    def __init__(self, borrowed: BorrowedMemory) -> None:
        self._borrowed = borrowed
        self._by_storage: WeakKeyDictionary[
            UntypedStorage, WeakValueDictionary[int, FakeTensor]
        ] = WeakKeyDictionary()

    def add(self, fake: FakeTensor) -> None:
        if (storage := storage_of(fake)) is not None:
            aliases = self._by_storage.setdefault(storage, WeakValueDictionary())
            aliases[id(fake)] = fake

    def forget(self, tensor: Tensor, *, keep_constants: bool = False) -> None:
        """Drop what is known of ``tensor`` and of its aliases."""
        storage = self._borrowed.stand_in(tensor)
        if storage is None:
            storage = storage_of(tensor)
        if storage not in self._by_storage:
            return
        for alias in list(self._by_storage[storage].values()):
            alias._fix_weakref()
            forget_memos(alias)
            if not keep_constants:
                alias.constant = None
        if not keep_constants:
            del self._by_storage[storage]


class StaleMemory:
    """The storages that a proxy tracer saw written without computing the result."""

    def __init__(self) -> None:
        self._storages: WeakSet[UntypedStorage] = WeakSet()

    def add(self, tensors: Iterable[Tensor]) -> None:
        self._storages.update(s for s in map(storage_of, tensors) if s is not None)

    def holds_any(self, values: Iterable[object]) -> bool:
        if not self._storages:
            return False
        tensors = [value for value in values if isinstance(value, torch.Tensor)]
        fake_mode = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
        if fake_mode is not None:
            borrowed = fake_mode.fake_tensor_converter.borrowed_memory
            if any(borrowed.stand_in(t) in self._storages for t in tensors):
                return True
        return any(storage_of(t) in self._storages for t in tensors)
