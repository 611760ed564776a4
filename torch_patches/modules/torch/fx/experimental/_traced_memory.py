"""What a proxy tracer knows about the memory behind the tensors that it sees.

The tracer records a constant per tensor, but a write reaches every alias of
that tensor. So whether a constant still holds is recorded per storage, here.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TYPE_CHECKING
from weakref import WeakKeyDictionary

import torch
import torch.utils._pytree as pytree
from torch import Tensor
from torch._subclasses._tensor_writes import storage_of
from torch._subclasses.fake_tensor import FakeTensorMode, is_fake


if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from torch import UntypedStorage
    from torch._ops import OpOverload
    from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode


__all__ = ["Memory", "MemoryObserver", "TracedMemory", "active_fake_mode", "is_real"]

_SYMBOLIC_TYPES = (torch.SymInt, torch.SymFloat, torch.SymBool)


def is_real(value: object) -> bool:
    return (
        type(value) in (Tensor, torch.nn.Parameter)
        and not torch._C._functorch.is_functorch_wrapped_tensor(value)
        and not is_fake(value)
    )


def active_fake_mode() -> FakeTensorMode | None:
    mode = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
    return mode if isinstance(mode, FakeTensorMode) else None


@dataclass(eq=False)
class Memory:
    """One storage. Most of those that depend on an input need no record."""

    # The memory from outside the trace that the contents were computed from,
    # or None if they depend on an input or are random.
    sources: frozenset[Memory] | None
    # Whether the traced function was handed it by neither an argument nor an op.
    captured: bool = False
    written: bool = False
    # Whether it was written in a way that constant propagation did not follow.
    stale: bool = False
    # Whether a Python value, which the graph holds as a literal, came from it.
    baked: bool = False


class MemoryObserver:
    """Is told how the traced function uses memory."""

    def before_use(self, tensor: Tensor, memory: Memory) -> None:
        pass

    def before_write(self, tensor: Tensor, memory: Memory) -> None:
        pass

    def after_write(self, tensor: Tensor, memory: Memory) -> None:
        pass

    def after_return(self, function: Callable[..., Any], result: Any) -> Any:
        """Runs while the graph can still grow, and gives the result to trace."""
        return result

    def close(self) -> None:
        """Runs last, also when tracing failed."""


class TracedMemory:
    def __init__(self, mode: ProxyTorchDispatchMode) -> None:
        self.mode = mode
        self.parent: TracedMemory | None = None
        self.inputs: Sequence[object] = ()
        self.observers: list[MemoryObserver] = []
        self._memories: WeakKeyDictionary[UntypedStorage, Memory] = WeakKeyDictionary()

    def nest_in(self, parent: TracedMemory) -> None:
        """Make this the record of a subgraph, whose writes its parent must see."""
        self.parent = parent
        self._memories = parent._memories

    def is_traced(self, tensor: Tensor) -> bool:
        return tensor in self.mode.tracer.tensor_tracker

    def find(self, tensor: Tensor) -> Memory | None:
        storage = storage_of(tensor)
        return None if storage is None else self._memories.get(storage)

    def record(self, tensor: Tensor, memory: Memory) -> Memory:
        """The record of the storage of ``tensor``, which is ``memory`` if it had none."""
        storage = storage_of(tensor)
        return memory if storage is None else self._memories.setdefault(storage, memory)

    def call(self, function: Callable[..., Any], args: Sequence[object]) -> Any:
        """Run the function that is being traced."""
        self.inputs = args
        try:
            result = function(*args)
            self.use(pytree.tree_leaves(result))
            for observer in self.observers:
                result = observer.after_return(function, result)
            return result
        finally:
            self.inputs = ()
            for observer in self.observers:
                observer.close()

    def use(self, values: Iterable[object]) -> None:
        """Note that the graph is about to read the tensors among ``values``."""
        for tensor in values:
            if not isinstance(tensor, Tensor):
                continue
            memory = self.find(tensor)
            if is_real(tensor) and not self.is_traced(tensor):
                if memory is None:
                    memory = self.record(tensor, Memory(None, captured=True))
                    memory.sources = frozenset([memory])
                elif memory.written and memory.sources is None:
                    # A subgraph wrote to it before this graph got to see it.
                    memory.captured = True
            if memory is not None:
                for observer in self.observers:
                    observer.before_use(tensor, memory)

    def are_current(self, values: Iterable[object]) -> bool:
        """Whether the values known for these tensors are still their values."""
        return not any(m is not None and m.stale for m in self._find_all(values))

    def are_own(self, tensors: Iterable[Tensor]) -> bool:
        return not any(m is not None and m.captured for m in self._find_all(tensors))

    def bake(self, values: Iterable[object]) -> None:
        """Note that a Python value was computed from these tensors."""
        for memory in self._find_all(values):
            for source in (memory and memory.sources) or ():
                source.baked = True

    def before_lift(self, tensor: Tensor) -> None:
        """Note a literal, which is new and so not captured."""
        if not self.is_traced(tensor):
            self.record(tensor, Memory(frozenset()))

    def before_op(self, values: Sequence[object], written: Sequence[Tensor]) -> None:
        self.use(values)
        for tensor in written:
            memory = self.find(tensor)
            if memory is None and self.parent is not None:
                memory = self.record(tensor, Memory(None))
            if memory is not None:
                for observer in self.observers:
                    observer.before_write(tensor, memory)

    def after_op(
        self,
        func: OpOverload,
        values: Sequence[object],
        written: Sequence[Tensor],
        result: object,
        *,
        folded: bool,
    ) -> None:
        if (fake_mode := active_fake_mode()) is not None:
            self._share_with_stand_ins(fake_mode, values)
        if torch.Tag.data_dependent_output in func.tags:
            if not isinstance(result, _SYMBOLIC_TYPES):
                self.bake(values)

        sources = self._sources_of(func, values)
        for tensor in written:
            memory = self.find(tensor)
            if memory is None or func is torch.ops.aten.detach_.default:
                continue
            if torch.Tag.inplace_view in func.tags and not memory.captured:
                continue
            memory.written = True
            memory.stale |= not folded
            # Captured memory differs from call to call once the graph writes to
            # it, and a subgraph may run any number of times.
            if memory.captured or self.parent is not None:
                memory.sources = None
            else:
                memory.sources = sources
            for observer in self.observers:
                observer.after_write(tensor, memory)

        if sources is not None or folded:
            for tensor in pytree.tree_leaves(result):
                if isinstance(tensor, Tensor):
                    self.record(tensor, Memory(sources))

    def overwrite(self, tensors: Sequence[Tensor]) -> None:
        """Note a write by something other than an operator with a schema."""
        self.before_op(tensors, tensors)
        for memory in self._find_all(tensors):
            if memory is not None:
                memory.written = memory.stale = True
                memory.sources = None

    def _find_all(self, values: Iterable[object]) -> Iterable[Memory | None]:
        return (self.find(v) for v in values if isinstance(v, Tensor))

    def _share_with_stand_ins(
        self, fake_mode: FakeTensorMode, values: Sequence[object]
    ) -> None:
        borrowed = fake_mode.fake_tensor_converter.borrowed_memory
        for tensor in filter(is_real, values):
            memory, stand_in = self.find(tensor), borrowed.stand_in(tensor)
            if memory is not None and stand_in is not None:
                self._memories.setdefault(stand_in, memory)

    def _sources_of(
        self, func: OpOverload, values: Sequence[object]
    ) -> frozenset[Memory] | None:
        sources: frozenset[Memory] = frozenset()
        for memory in self._find_all(values):
            if memory is None or memory.sources is None:
                return None
            sources = sources | memory.sources if sources else memory.sources
        if torch.Tag.nondeterministic_seeded in func.tags:
            return None
        if any(isinstance(v, _SYMBOLIC_TYPES) for v in values):
            return None
        return sources
