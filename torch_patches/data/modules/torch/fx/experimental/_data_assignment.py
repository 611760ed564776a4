"""Traces ``tensor.data = value``, which swaps the storage without dispatching."""

from collections.abc import MutableMapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch import Tensor
from torch._subclasses._written_memory import storage_of
from torch._subclasses.fake_tensor import FakeTensor, is_fake
from torch.utils._python_dispatch import _disable_current_modes


__all__ = ["DataAssignments", "GET_DATA", "SET_DATA"]

GET_DATA = torch._C.TensorBase.data.__get__
SET_DATA = torch._C.TensorBase.data.__set__


def _is_plain(value: object) -> bool:
    return (
        type(value) in (Tensor, torch.nn.Parameter, FakeTensor)
        and not torch._C._functorch.is_functorch_wrapped_tensor(value)
        and torch._C._has_storage(value)
    )


def _are_equal(a: object, b: object) -> bool:
    from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

    return statically_known_true(sym_eq(a, b))


def _is_same_view(a: Tensor, b: Tensor) -> bool:
    storage = storage_of(a)
    if is_fake(b) and not is_fake(a):  # as in real.data += 1 under a fake mode
        storage = b.fake_mode.fake_tensor_converter.borrowed_memory.stand_in(a)
    layouts = ((*t.shape, *t.stride(), t.storage_offset()) for t in (a, b))
    return storage is storage_of(b) and a.dtype == b.dtype and _are_equal(*layouts)


class DataAssignments:
    def __init__(self, slots: MutableMapping[Tensor, Any]) -> None:
        self._slots = slots
        self._grad_enabled = torch.is_grad_enabled()
        # What each assigned tensor was before, in case it is module state.
        self._originals = torch.utils.weak.WeakTensorKeyDictionary()

    def assign(self, tensor: Tensor, value: Tensor) -> None:
        if not (_is_plain(tensor) and _is_plain(value)):
            return SET_DATA(tensor, value)
        if is_fake(value) and not is_fake(tensor):
            if _is_same_view(tensor, value):
                return None
            raise RuntimeError(
                "Cannot trace an assignment to the .data of a real tensor under a fake "
                "mode. Write to it with copy_(), or make it an input of the trace; "
                "export does that for a tensor that is registered as a buffer."
            )
        if is_fake(tensor) and not is_fake(value):
            value = value.detach()  # its fake stand-in
        # The graph reads a tensor that it captured when it runs, new data and all.
        if tensor not in self._slots or _is_same_view(tensor, value):
            return SET_DATA(tensor, value)

        if is_fake(tensor) and tensor not in self._originals:
            with _disable_current_modes():
                self._originals[tensor] = tensor.detach(), self._slots[tensor]
        traced = self._with_gradient_of(tensor, value)
        tensor.data = value
        self._slots[tensor] = self._slots[traced]
        return None

    def _with_gradient_of(self, tensor: Tensor, value: Tensor) -> Tensor:
        # A program that was traced without gradients may still be trained.
        if (
            not (tensor.requires_grad or is_fake(tensor))
            or self._slots[tensor].constant is not None
            or not (tensor.is_floating_point() and value.is_floating_point())
            or not _are_equal(tensor.shape, value.shape)
        ):
            return value.detach()
        in_no_grad_block = self._grad_enabled and not torch.is_grad_enabled()
        with torch.enable_grad() if in_no_grad_block else nullcontext():
            # view(dtype) stops gradients like detach(), but outlasts decomposition.
            zero = (tensor.view(tensor.dtype) - tensor).nan_to_num()
            if (zero.dtype, zero.device) != (value.dtype, value.device):
                zero = zero.to(value.device, value.dtype)
            return value.view(value.dtype) - zero

    def write_back(self, state: Sequence[Tensor], result: Any) -> Any:
        """Make the graph leave in module state the value that it was assigned last."""
        changed = [(t, *self._originals.pop(t)) for t in state if t in self._originals]
        changed = [c for c in changed if not _is_same_view(c[0], c[1])]
        if not changed:
            return result
        overwritten = {storage_of(original) for _, original, _ in changed}

        def rescue(tensor: Tensor) -> Tensor:
            return tensor.clone() if storage_of(tensor) in overwritten else tensor

        result = pytree.tree_map_only(Tensor, rescue, result)
        values = [rescue(tensor.detach()) for tensor, _, _ in changed]
        for (_, original, slot), value in zip(changed, values):
            before, after = ((t.shape, t.dtype, t.device) for t in (original, value))
            if before != after:
                raise RuntimeError(
                    "Cannot trace an assignment to .data that changes the shape, dtype "
                    f"or device of module state, from {before} to {after}. "
                    "Make that change before tracing, or use a new tensor."
                )
            self._slots[original] = slot
            original.detach().copy_(value)
        return result
