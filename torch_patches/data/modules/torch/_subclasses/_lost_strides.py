"""Refuse ``as_strided`` where functionalization has changed the memory that it reads."""

from typing import Any

import torch


__all__ = ["refuse_lost_strides"]

aten = torch.ops.aten


def refuse_lost_strides(func: Any, args: Any) -> None:
    """A write becomes a new tensor, which is dense whatever the old one was."""
    if func.overloadpacket not in (aten.as_strided, aten.as_strided_copy):
        return
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    tensor = args[0]
    if not (torch.compiler.is_exporting() and hasattr(tensor, "elem")):
        return
    torch._sync(tensor)
    value = torch._from_functional_tensor(tensor.elem)
    pairs = [
        (eager, traced)
        for size, eager, traced in zip(tensor.shape, tensor.stride(), value.stride())
        if not guard_or_false(size == 1)
    ]
    if len(args) > 3 and args[3] is not None:
        pairs.append((tensor.storage_offset(), value.storage_offset()))
    if any(guard_or_false(eager != traced) for eager, traced in pairs):
        raise RuntimeError(
            f"Cannot export as_strided of a tensor with strides {tensor.stride()} and "
            f"offset {tensor.storage_offset()} after a write to it. A functional graph "
            f"holds the new values with strides {value.stride()} and offset "
            f"{value.storage_offset()}, so other elements would be read. Use slices, "
            "view() or unfold(), or call as_strided on a contiguous() clone."
        )
