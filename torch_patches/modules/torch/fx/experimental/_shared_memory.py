"""Tensors whose memory Python can read and write without the dispatcher.

These come from NumPy arrays and buffers, or have been handed to NumPy. The
tracer keeps a snapshot of each and compares it with the memory at every use.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TYPE_CHECKING

import torch
from torch import Tensor
from torch._subclasses._tensor_writes import storage_of
from torch.fx.experimental._captured_state import untraced
from torch.fx.experimental._reachable_buffers import (
    addresses_of,
    overlap,
    reachable_addresses,
)
from torch.fx.experimental._traced_memory import is_real, MemoryObserver


if TYPE_CHECKING:
    from collections.abc import Callable

    from torch._ops import OpOverload
    from torch.fx.experimental._traced_memory import Memory, TracedMemory


__all__ = ["SharedMemory", "UNDISPATCHED_ACCESSES"]

aten = torch.ops.aten

_EXPOSING = {Tensor.numpy, Tensor.__array__, Tensor.apply_, Tensor.map_, Tensor.map2_}
UNDISPATCHED_ACCESSES = frozenset({Tensor.tolist, *_EXPOSING})


def _is_foreign(tensor: Tensor) -> bool:
    """Whether the memory may belong to something other than its storage."""
    storage = storage_of(tensor) if type(tensor) is Tensor else None
    return (
        storage is not None and not storage.resizable() and storage.device.type == "cpu"
    )


def _bytes_of(tensor: Tensor) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(
        tensor.untyped_storage()
    )


@dataclass(eq=False)
class _Shared:
    live: Tensor
    # What stands for it in the trace: a copy if it was lifted, or else itself.
    traced: Tensor
    # The graph's attribute that holds it, if it was lifted.
    lifted_as: Tensor | None = None

    def __post_init__(self) -> None:
        self.addresses = addresses_of(self.live)
        self.mark_seen()
        self.first_seen = self.seen

    def mark_seen(self) -> None:
        with untraced():
            self.seen = _bytes_of(self.live).clone()

    def has_changed(self) -> bool:
        with untraced():
            return not torch.equal(_bytes_of(self.live), self.seen)

    def view_of(self, contents: Tensor) -> Tensor:
        live = self.live
        with untraced():
            return live.new_empty(0).set_(
                contents.untyped_storage(),
                live.storage_offset(),
                live.shape,
                live.stride(),
            )


class SharedMemory(MemoryObserver):
    def __init__(self, traced: TracedMemory) -> None:
        self._traced = traced
        self._shared: dict[Memory, _Shared] = {}
        self._written: dict[Memory, _Shared] = {}

    def lift(self, tensor: Tensor) -> Tensor | None:
        """Trace lift_fresh of an array. Gives None for a tensor that is fresh."""
        if not _is_foreign(tensor) or self._traced.is_traced(tensor):
            return None
        shared = _Shared(tensor, tensor)
        self._check_not_written_elsewhere(shared)
        shared.lifted_as = shared.view_of(shared.seen)
        shared.traced = self._emit(aten.lift_fresh.default, shared.lifted_as)
        if (memory := self._traced.find(shared.traced)) is not None:
            memory.sources = frozenset([memory])
            self._shared[memory] = shared
        return shared.traced

    def access(self, func: Callable[..., Any], tensor: Tensor) -> None:
        """Prepare for Python code that goes straight to the data of ``tensor``."""
        if not is_real(tensor):
            return
        self._traced.use([tensor])
        memory = self._traced.find(tensor)
        if memory is None or memory.sources is None:
            if self._traced.mode._error_on_data_dependent_ops:
                raise RuntimeError(
                    "It appears that you're trying to get value out of a tracing tensor "
                    f"with {func.__name__}(). The value is data-dependent, so the graph "
                    "would only be right for the example. Compute with tensors instead."
                )
            return
        self._traced.bake([tensor])
        if func in _EXPOSING and tensor.is_cpu:
            if memory.captured:
                self._traced.mode.captured_state.save_contents(tensor, memory)
            if memory not in self._shared:
                base = tensor if tensor._base is None else tensor._base
                self._shared[memory] = _Shared(base, base)
            elif self._shared[memory].lifted_as is not None:
                shared = self._shared[memory]
                self._shared[memory] = _Shared(shared.traced, shared.traced)

    def before_use(self, tensor: Tensor, memory: Memory) -> None:
        shared = self._shared.get(memory)
        if shared is None:
            is_new = memory.captured and not self._traced.is_traced(tensor)
            if not (is_new and _is_foreign(tensor)):
                return
            shared = self._shared[memory] = _Shared(tensor, tensor)
        elif shared.has_changed():
            self._catch_up(shared, memory)
        self._check_not_written_elsewhere(shared)

    def after_write(self, tensor: Tensor, memory: Memory) -> None:
        if (shared := self._shared.get(memory)) is not None:
            shared.mark_seen()
            self._written[memory] = shared
            if shared.lifted_as is not None and memory.sources is not None:
                memory.sources |= {memory}

    def after_return(self, function: Callable[..., Any], result: Any) -> Any:
        unsettled = {
            memory: shared
            for memory, shared in self._shared.items()
            if memory.written or (memory.captured and shared.has_changed())
        }
        if not unsettled:
            return result
        with untraced():
            kept = reachable_addresses(function)
        for memory, shared in unsettled.items():
            is_state = any(overlap(shared.addresses, other) for other in kept)
            if shared.lifted_as is not None and is_state and memory in self._written:
                self._write_through(shared, memory)
            elif memory.captured and not is_state:
                self._renew_on_each_call(shared)
                memory.captured = False
            elif memory.captured:
                memory.written = True
        return result

    def close(self) -> None:
        self._shared.clear()
        self._written.clear()

    def _emit(self, func: OpOverload, *args: Tensor) -> Any:
        from torch.fx.experimental.proxy_tensor import (
            disable_proxy_modes_tracing,
            proxy_call,
        )

        mode = self._traced.mode
        with disable_proxy_modes_tracing():
            return proxy_call(mode, func, mode.pre_dispatch, args, {})

    def _catch_up(self, shared: _Shared, memory: Memory) -> None:
        """Trace a write that Python made as a copy from a new constant."""
        separate_copy = shared.lifted_as is not None or memory.captured
        if memory in self._written if separate_copy else memory.sources is None:
            raise RuntimeError(
                "Cannot trace memory that is mutated both through a tensor and "
                "through the array or buffer that shares it. Copy it first, with "
                "torch.tensor() or clone()."
            )
        shared.mark_seen()
        contents = self._emit(aten.lift_fresh.default, shared.view_of(shared.seen))
        self._emit(aten.copy_.default, shared.traced, contents)
        del self._written[memory]

    def _check_not_written_elsewhere(self, shared: _Shared) -> None:
        for other in self._written.values():
            if other is not shared and overlap(other.addresses, shared.addresses):
                raise RuntimeError(
                    "Cannot trace a tensor made from an array or buffer that is "
                    "mutated through another tensor. Make one tensor from it, and "
                    "take views or copies of that."
                )

    def _attribute_nodes(self, tensor: Tensor) -> list[torch.fx.Node]:
        tracer = self._traced.mode.tracer
        target = tracer.tensor_attrs.get(tensor)
        return [n for n in tracer.graph.find_nodes(op="get_attr") if n.target == target]

    def _write_through(self, shared: _Shared, memory: Memory) -> None:
        """The array outlives the call, so the graph must write to it, not to a copy."""
        if memory.baked:
            raise RuntimeError(
                "An array that outlives the call is mutated through a tensor and read "
                "as a Python value, which would be wrong from the second call on. "
                "Keep it in a buffer instead."
            )
        for node in self._attribute_nodes(shared.lifted_as):
            setattr(self._traced.mode.tracer.root, node.target, shared.live)
            for lift in node.users:
                lift.target = aten.alias.default

    def _renew_on_each_call(self, shared: _Shared) -> None:
        """The buffer is made anew in each call, as frombuffer() does not tell modes."""
        tracer = self._traced.mode.tracer
        nodes = self._attribute_nodes(shared.live)
        if not nodes:
            return
        first = nodes[0]
        setattr(tracer.root, first.target, shared.view_of(shared.first_seen))
        with tracer.graph.inserting_after(first):
            fresh = tracer.graph.call_function(aten.lift_fresh_copy.default, (first,))
        fresh.meta = {**next(iter(first.users), first).meta, **first.meta}
        fresh.meta.pop("unbacked_bindings", None)
        for node in nodes:
            node.replace_all_uses_with(fresh, lambda user: user is not fresh)
        for node in nodes[1:]:
            tracer.graph.erase_node(node)
