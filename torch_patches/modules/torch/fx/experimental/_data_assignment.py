"""Traces ``Tensor.data``, whose getter and setter go around the dispatcher."""

from __future__ import annotations

from typing import Any, TYPE_CHECKING

import torch
import torch.utils._pytree as pytree
from torch import Tensor
from torch._subclasses._tensor_writes import storage_of
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental._traced_memory import is_real, MemoryObserver


if TYPE_CHECKING:
    from collections.abc import Callable

    from torch.fx.experimental._traced_memory import TracedMemory


__all__ = ["DATA_ACCESSORS", "DataAssignments"]

GET_DATA = torch._C.TensorBase.data.__get__
SET_DATA = torch._C.TensorBase.data.__set__
DATA_ACCESSORS = frozenset({GET_DATA, SET_DATA})


def _is_plain(value: object) -> bool:
    return (is_real(value) or type(value) is FakeTensor) and (
        storage_of(value) is not None
    )


def _has_same_layout(a: Tensor, b: Tensor) -> bool:
    from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

    return a.dtype == b.dtype and statically_known_true(
        sym_eq(
            (*a.shape, *a.stride(), a.storage_offset()),
            (*b.shape, *b.stride(), b.storage_offset()),
        )
    )


def _is_same_view(a: Tensor, b: Tensor) -> bool:
    return storage_of(a) is storage_of(b) and _has_same_layout(a, b)


class DataAssignments(MemoryObserver):
    """From an assignment on, the tensor is traced as an alias of the value.

    If the tensor outlives the call, its last value is copied back at the end.
    """

    def __init__(self, traced: TracedMemory) -> None:
        self._traced = traced
        self._originals: dict[int, tuple[Tensor, Tensor]] = {}

    def access(self, func: Callable[..., Any], tensor: Tensor, *args: Tensor) -> Any:
        if func == SET_DATA:
            return self._assign(tensor, *args)
        # The getter calls dispatch modes directly, but not the pre-dispatch ones.
        if self._traced.mode.pre_dispatch:
            return tensor.detach()
        return func(tensor)

    def _assign(self, tensor: Tensor, value: Tensor) -> None:
        if not (_is_plain(tensor) and _is_plain(value)) or _is_same_view(tensor, value):
            SET_DATA(tensor, value)
            return

        alias = value.detach()
        if is_real(tensor) != is_real(alias):
            # tensor.data += 1 assigns the fake stand-in of tensor back to it
            self._traced.use([tensor])
            memory = self._traced.find(tensor)
            if memory is self._traced.find(alias) and _has_same_layout(tensor, alias):
                return
            raise RuntimeError(
                "Cannot trace an assignment to the .data of a tensor that is not an "
                "input of the trace, as it would be mutated. Register the tensor as "
                "a buffer, or write to it with copy_()."
            )
        if id(tensor) not in self._originals and self._outlives_call(tensor):
            self._originals[id(tensor)] = tensor, tensor.detach()
        self._point(tensor, alias)

    def after_return(self, function: Callable[..., Any], result: Any) -> Any:
        changed = [p for p in self._originals.values() if not _is_same_view(*p)]
        if not changed:
            return result
        overwritten = {storage_of(original) for _, original in changed}

        def rescue(tensor: Tensor) -> Tensor:
            return tensor.clone() if storage_of(tensor) in overwritten else tensor

        result = pytree.tree_map_only(Tensor, rescue, result)
        values = [rescue(tensor.detach()) for tensor, _ in changed]
        for (_, original), value in zip(changed, values):
            before, after = ((t.shape, t.dtype, t.device) for t in (original, value))
            if before != after:
                raise RuntimeError(
                    "Cannot trace an assignment to .data that changes the shape, dtype "
                    f"or device of an input or of module state, from {before} to {after}."
                )
            original.copy_(value)
        return result

    def close(self) -> None:
        with torch._C.DisableTorchFunction():
            for tensor, original in self._originals.values():
                tensor.data = original
        self._originals.clear()

    def _outlives_call(self, tensor: Tensor) -> bool:
        self._traced.use([tensor])
        if not self._traced.is_traced(tensor):
            return True
        return tensor in self._traced.mode.captured_state or any(
            tensor is given for given in pytree.tree_leaves(self._traced.inputs)
        )

    def _point(self, tensor: Tensor, alias: Tensor) -> None:
        with torch._C.DisableTorchFunction():
            tensor.data = alias
        slots = self._traced.mode.tracer.tensor_tracker
        slots[tensor] = slots[alias]
