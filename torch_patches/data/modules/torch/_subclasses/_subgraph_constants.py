"""Keeps constant propagation from looking through control flow.

A branch or a loop body is run several times while it is traced, and any number
of times afterwards. So a write that it makes to a constant from outside cannot
be folded, and what one iteration of a loop sees says nothing about the others.
"""

from __future__ import annotations

import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakKeyDictionary, WeakSet

import torch
import torch.utils._pytree as pytree
from torch._subclasses._tensor_writes import storage_of


if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from torch import Tensor, UntypedStorage
    from torch._ops import OpOverload
    from torch._subclasses.fake_tensor import FakeTensor


__all__ = ["scopes", "without_known_value"]

_T = TypeVar("_T")


@dataclass
class _Scope:
    repeats: bool
    # The fake storages of the constants that were made inside
    own: WeakSet[UntypedStorage] = field(default_factory=WeakSet)
    # Those of the constants from outside that a Python value came from
    read: WeakSet[UntypedStorage] = field(default_factory=WeakSet)
    # For the real storage of a folded constant, the fake ones that it came from
    sources: WeakKeyDictionary[UntypedStorage, set[UntypedStorage]] = field(
        default_factory=WeakKeyDictionary
    )


class _Scopes(threading.local):
    """The branches and loops that are being run, outermost first."""

    def __init__(self) -> None:
        self._stack: list[_Scope] = []

    @contextmanager
    def enter(self, *, repeats: bool) -> Iterator[None]:
        self._stack.append(_Scope(repeats))
        try:
            yield
        finally:
            self._stack.pop()

    def note_new_constant(self, fake: FakeTensor) -> None:
        if self._stack and (storage := storage_of(fake)) is not None:
            for scope in self._stack:
                scope.own.add(storage)

    def note_fold(
        self, func: OpOverload, fakes: Sequence[FakeTensor], out: object
    ) -> None:
        for loop in self._stack:
            if not loop.repeats:
                continue
            sources = {s for s in map(storage_of, fakes) if s not in loop.own}
            for fake in fakes:
                sources |= loop.sources.get(storage_of(fake.constant), set())
            if torch.Tag.data_dependent_output in func.tags:
                loop.read |= sources
            for result in pytree.tree_leaves(out):
                if isinstance(result, torch.Tensor) and torch._C._has_storage(result):
                    loop.sources[storage_of(result)] = sources

    def may_fold_write(self, tensor: Tensor) -> bool:
        if not self._stack:
            return True
        storage = storage_of(tensor)
        if any(storage in scope.read for scope in self._stack):
            raise RuntimeError(
                "A loop reads a tensor constant from outside as a Python value and "
                "also mutates it, so that value would only be right in the first "
                "iteration. Make the tensor one of the loop's carried values."
            )
        return storage in self._stack[-1].own


scopes = _Scopes()


def without_known_value(value: _T) -> _T:
    """``value``, or if it is a fake tensor whose data is known, one whose data is not."""
    from torch._subclasses.fake_tensor import FakeTensor  # it imports this module

    known = ("constant", "item_memo", "nonzero_memo", "unique_memo")
    if not isinstance(value, FakeTensor):  # Python only; noqa: ISINSTANCE_FAKE_TENSOR
        return value
    if all(getattr(value, name) is None for name in known):
        return value
    fresh = value.clone()
    fresh.constant = None
    return fresh
