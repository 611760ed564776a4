"""Which tensors an operator writes to, and which memory they stand for."""

from __future__ import annotations

import functools
import math
from typing import Any, TYPE_CHECKING
from weakref import WeakKeyDictionary

import torch
from torch._C._functorch import get_unwrapped, is_functorch_wrapped_tensor


if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from torch import Tensor, UntypedStorage
    from torch._ops import OpOverload


__all__ = ["BorrowedMemory", "WrittenMemory", "storage_of", "written_tensors"]

# These update running statistics, which neither their schema nor SchemaInfo says.
_UNDECLARED_STATISTICS_UPDATES = (
    "aten::batch_norm_gather_stats",
    "aten::batch_norm_gather_stats_with_counts",
    "aten::batch_norm_update_stats",
)
_STATISTICS = ("running_mean", "running_var")
_TRAINING_FLAGS = ("training", "use_input_stats")


def storage_of(tensor: Tensor) -> UntypedStorage | None:
    """The storage that ``tensor`` shares with its aliases, if its layout has one."""
    while is_functorch_wrapped_tensor(tensor):
        tensor = get_unwrapped(tensor)
    if not torch._C._has_storage(tensor):
        return None
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


@functools.cache
def _written_arguments(func: OpOverload) -> list[tuple[int, str, int | None]]:
    """Position and name of each, and the position of a flag that enables the write."""
    schema = func._schema
    info = torch._C._SchemaInfo(schema)
    names = [argument.name for argument in schema.arguments]
    flag = next((i for i, name in enumerate(names) if name in _TRAINING_FLAGS), None)
    written: list[tuple[int, str, int | None]] = []
    for position, argument in enumerate(schema.arguments):
        if argument.alias_info is not None and argument.alias_info.is_write:
            written.append((position, argument.name, None))
        elif argument.name in _STATISTICS and (
            info.is_mutable(argument.name)
            or schema.name in _UNDECLARED_STATISTICS_UPDATES
        ):
            written.append((position, argument.name, flag))
    return written


def written_tensors(
    func: object, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Tensor]:
    """The arguments of a dispatched call whose values or metadata it changes."""
    if not isinstance(func, torch._ops.OpOverload):
        return []
    tensors: list[Tensor] = []
    for position, name, flag in _written_arguments(func):
        if flag is not None and flag < len(args) and not args[flag]:
            continue
        value = args[position] if position < len(args) else kwargs.get(name)
        values = value if isinstance(value, (list, tuple)) else (value,)
        tensors.extend(v for v in values if isinstance(v, torch.Tensor))
    return tensors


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
