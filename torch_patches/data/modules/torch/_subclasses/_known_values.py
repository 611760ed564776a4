"""What a fake mode knows of the data of a tensor, and where that came from.

A value is known through the ``constant`` of a fake tensor, or through a memo: the
symbol for a result of its data. Both are kept per tensor, but a write reaches every
alias of that tensor. So the records here go by storage.
"""

from __future__ import annotations

from typing import Generic, TYPE_CHECKING, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch
import torch.utils._pytree as pytree
from torch._subclasses._written_memory import storage_of


if TYPE_CHECKING:
    from collections.abc import Iterable

    from torch import Tensor, UntypedStorage
    from torch._subclasses._written_memory import BorrowedMemory
    from torch._subclasses.fake_tensor import FakeTensor


__all__ = ["ConstantOrigins", "KnownValues", "forget_memos", "has_known_value"]

_T = TypeVar("_T")
_MEMOS = ("item_memo", "nonzero_memo", "unique_memo", "unique_consecutive_memo")


def has_known_value(fake: FakeTensor) -> bool:
    return any(getattr(fake, name) is not None for name in ("constant", *_MEMOS))


def forget_memos(fake: FakeTensor) -> None:
    for name in _MEMOS:
        setattr(fake, name, None)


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


class ConstantOrigins(Generic[_T]):
    """Follows what real constants were computed from, as operators are folded."""

    def __init__(self) -> None:
        self._origins: WeakKeyDictionary[UntypedStorage, set[_T]] = WeakKeyDictionary()

    def add(self, constant: Tensor, origins: Iterable[_T]) -> None:
        if (storage := storage_of(constant)) is not None:
            self._origins.setdefault(storage, set()).update(origins)

    def follow(self, arguments: Iterable[object], out: object) -> set[_T]:
        """Hands the origins of a folded call's arguments on, and returns them."""
        if not self._origins:
            return set()
        tensors = list(filter(torch.is_tensor, arguments))
        storages = [s for s in map(storage_of, tensors) if s in self._origins]
        if origins := {origin for s in storages for origin in self._origins[s]}:
            results = tensors if out is None else pytree.tree_leaves(out)
            for result in filter(torch.is_tensor, results):
                self.add(result, origins)
        return origins
