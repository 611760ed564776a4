"""Keeps constant propagation from looking through control flow.

A branch or a loop body is run several times while it is traced, and any number
of times afterwards. So a write that it makes to a constant from outside cannot
be folded, and what one iteration of a loop sees says nothing about the others.
"""

from __future__ import annotations

import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import cast, TYPE_CHECKING, TypeVar
from weakref import WeakSet

import torch
from torch._subclasses._known_values import ConstantOrigins, has_known_value
from torch._subclasses._written_memory import storage_of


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
    # For a real constant, the fake storages from outside that it came from
    origins: ConstantOrigins[UntypedStorage] = field(default_factory=ConstantOrigins)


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
            for fake in fakes:
                if (storage := storage_of(fake)) not in loop.own:
                    loop.origins.add(fake.constant, [storage])
            origins = loop.origins.follow([fake.constant for fake in fakes], out)
            if torch.Tag.data_dependent_output in func.tags:
                loop.read |= origins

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

    is_fake = isinstance(value, FakeTensor)  # Python only; noqa: ISINSTANCE_FAKE_TENSOR
    if not (is_fake and has_known_value(value)):
        return value
    fresh = cast(FakeTensor, value).clone()
    fresh.constant = None
    return fresh
