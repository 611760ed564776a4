"""Which tensors an operator writes to, and which memory they stand for."""

from __future__ import annotations

import functools
from typing import Any, TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch._C._functorch import get_unwrapped, is_functorch_wrapped_tensor


if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from torch import Tensor, UntypedStorage
    from torch._ops import OpOverload


__all__ = ["BorrowedMemory", "storage_of", "written_tensors"]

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


class BorrowedMemory:
    """Real memory that a fake mode may read but does not own.

    A write to it only reaches the fake tensors that stand in for it, so from
    then on the real data is out of date.
    """

    def __init__(self) -> None:
        self._stand_ins: WeakKeyDictionary[UntypedStorage, UntypedStorage] = (
            WeakKeyDictionary()
        )
        self._written: WeakSet[UntypedStorage] = WeakSet()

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
        self._written.update(s for s in map(storage_of, tensors) if s is not None)

    def is_out_of_date(self, real: Tensor) -> bool:
        return storage_of(real) in self._written or self.stand_in(real) in self._written
