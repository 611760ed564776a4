"""Finds the known values that a write makes untrue.

Tracers record a value per tensor, but a write reaches every alias of that
tensor. So these records go by storage.
"""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakValueDictionary

from torch._subclasses._tensor_writes import storage_of


if TYPE_CHECKING:
    from torch import Tensor, UntypedStorage
    from torch._subclasses._tensor_writes import BorrowedMemory
    from torch._subclasses.fake_tensor import FakeTensor


__all__ = ["KnownValues", "forget_memos"]


def forget_memos(fake: FakeTensor) -> None:
    """Drop the symbols that stand for results computed from the data of ``fake``."""
    fake.item_memo = None
    fake.nonzero_memo = None
    fake.unique_memo = None
    fake.unique_consecutive_memo = None


class _FakesByStorage:
    def __init__(self) -> None:
        self._groups: WeakKeyDictionary[
            UntypedStorage, WeakValueDictionary[int, FakeTensor]
        ] = WeakKeyDictionary()

    def add(self, fake: FakeTensor) -> None:
        if (storage := storage_of(fake)) is not None:
            self._groups.setdefault(storage, WeakValueDictionary())[id(fake)] = fake

    def pop(self, storage: UntypedStorage | None) -> list[FakeTensor]:
        if storage not in self._groups:
            return []
        fakes = list(self._groups.pop(storage).values())
        for fake in fakes:
            fake._fix_weakref()
        return fakes


class KnownValues:
    """The fake tensors of one mode that have a constant or a memo."""

    def __init__(self, borrowed: BorrowedMemory) -> None:
        self._borrowed = borrowed
        self.constants = _FakesByStorage()
        self.memos = _FakesByStorage()

    def forget(self, tensor: Tensor, *, keep_constants: bool = False) -> None:
        """Drop what is known of ``tensor`` and of its aliases."""
        storage = self._borrowed.stand_in(tensor)
        if storage is None:
            storage = storage_of(tensor)
        for alias in self.memos.pop(storage):
            forget_memos(alias)
        if not keep_constants:
            for alias in self.constants.pop(storage):
                alias.constant = None
