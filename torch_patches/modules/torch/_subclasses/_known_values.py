"""Finds the fake tensors whose known values a write makes untrue."""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakValueDictionary

from torch._subclasses._tensor_writes import storage_of


if TYPE_CHECKING:
    from torch import UntypedStorage
    from torch._subclasses.fake_tensor import FakeTensor


__all__ = ["FakeTensorsByStorage", "forget_memos"]


class FakeTensorsByStorage:
    """A weak set of fake tensors, grouped by the storage that they share."""

    def __init__(self) -> None:
        self._groups: WeakKeyDictionary[
            UntypedStorage, WeakValueDictionary[int, FakeTensor]
        ] = WeakKeyDictionary()

    def add(self, fake: FakeTensor) -> None:
        storage = storage_of(fake)
        if storage is not None:
            self._groups.setdefault(storage, WeakValueDictionary())[id(fake)] = fake

    def pop(self, storage: UntypedStorage | None) -> list[FakeTensor]:
        if storage not in self._groups:
            return []
        fakes = list(self._groups.pop(storage).values())
        for fake in fakes:
            fake._fix_weakref()
        return fakes


def forget_memos(fake: FakeTensor) -> None:
    """Drop the symbols that stand for results computed from the data of ``fake``."""
    fake.item_memo = None
    fake.nonzero_memo = None
    fake.unique_memo = None
    fake.unique_consecutive_memo = None
