"""Keeps constant propagation from looking through control flow.

A subgraph is run several times while it is traced, and any number of times
afterwards. So a write that it makes to a constant from outside cannot be
folded, and what one iteration of a loop sees says nothing about the others.
"""

from __future__ import annotations

import itertools
import threading
from contextlib import contextmanager
from typing import Any, TYPE_CHECKING, TypeVar
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch._subclasses._tensor_writes import storage_of


if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping, Sequence

    from torch import Tensor, UntypedStorage
    from torch._ops import HigherOrderOperator, OpOverload


__all__ = [
    "ConstantScopes",
    "note_declared_writes",
    "subgraph_scope",
    "without_known_value",
]

_T = TypeVar("_T")

_LOOPS = ("map", "map_impl", "scan", "while_loop", "while_loop_stack_output")
_clock = itertools.count(1)


class _Scope(threading.local):
    # When the innermost subgraph and the innermost loop were entered, or 0
    subgraph = 0
    loop = 0


_scope = _Scope()


@contextmanager
def subgraph_scope(op: object) -> Iterator[None]:
    """Surrounds a run of the subgraphs of the higher-order operator ``op``."""
    outer = _scope.subgraph, _scope.loop
    _scope.subgraph = next(_clock)
    if getattr(op, "__name__", None) in _LOOPS:
        _scope.loop = _scope.subgraph
    try:
        yield
    finally:
        _scope.subgraph, _scope.loop = outer


class ConstantScopes:
    """Where the constants of one fake mode were made, and what loops did to them."""

    def __init__(self) -> None:
        self._made_at: WeakKeyDictionary[UntypedStorage, int] = WeakKeyDictionary()
        self._folded_in_loop: WeakSet[UntypedStorage] = WeakSet()
        self._loop_took_value = False
        self._loop_overwrote_folded = False

    def add(self, fake: Tensor) -> None:
        if (storage := storage_of(fake)) is not None:
            self._made_at.setdefault(storage, next(_clock))

    def is_local(self, fake: Tensor) -> bool:
        return self._made_since(fake, _scope.subgraph)

    def note_fold(self, func: OpOverload, fakes: Iterable[Tensor]) -> None:
        if not _scope.loop:
            return
        if not func.is_view:
            self._folded_in_loop.update(
                storage_of(f) for f in fakes if not self._made_since(f, _scope.loop)
            )
        self._loop_took_value |= torch.Tag.data_dependent_output in func.tags
        self._check_loops()

    def note_write(self, fake: Tensor) -> None:
        if _scope.loop and storage_of(fake) in self._folded_in_loop:
            self._loop_overwrote_folded = True
            self._check_loops()

    def _made_since(self, fake: Tensor, time: int) -> bool:
        return not time or self._made_at.get(storage_of(fake), 0) > time

    def _check_loops(self) -> None:
        if self._loop_took_value and self._loop_overwrote_folded:
            raise RuntimeError(
                "A loop reads a tensor constant from outside as a Python value and "
                "also mutates it, so that value would only be right in the first "
                "iteration. Make the tensor one of the loop's carried values."
            )


def without_known_value(value: _T) -> _T:
    """``value``, or if it is a fake tensor whose data is known, one whose data is not."""
    known = ("constant", "item_memo", "nonzero_memo", "unique_memo")
    if not isinstance(value, torch._subclasses.FakeTensor) or all(
        getattr(value, name) is None for name in known
    ):
        return value
    fresh = value.clone()
    fresh.constant = None
    return fresh


def note_declared_writes(
    op: HigherOrderOperator, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    """Drop what is known of the operands that ``op`` says it may write to."""
    if indices := kwargs.get("mutated_arg_indices"):
        operands = [x for arg in args if isinstance(arg, (list, tuple)) for x in arg]
        written = [operands[int(i)] for i in indices.split(",")]
    elif op.name() == "triton_kernel_wrapper_mutation":
        written = list(kwargs["kwargs"].values())
    else:
        return

    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    tensors = [t for t in written if isinstance(t, torch.Tensor)]
    if (mode := get_proxy_mode()) is not None:
        mode.traced_memory.overwrite(tensors)
    for tensor in tensors:
        if isinstance(tensor, torch._subclasses.FakeTensor):
            tensor.constant = None
            tensor.fake_mode.fake_tensor_converter.note_write(tensor)
