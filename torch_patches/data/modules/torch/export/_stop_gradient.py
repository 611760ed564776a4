"""Core ATen for ``x.view(x.dtype)``, with which a traced ``.data`` stops gradients."""

import torch
from torch import Tensor


__all__ = ["view_as_own_dtype"]


def view_as_own_dtype(x: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype != x.dtype or not dtype.is_floating_point:
        return NotImplemented
    # Core ATen has no detach, but the padding row of an embedding gets no gradient.
    row = x.clone(memory_format=torch.contiguous_format).view(1, x.numel())
    index = x.new_zeros(1, dtype=torch.int64)
    stopped = torch.ops.aten.embedding.default(row, index, 0).view(x.shape)
    # The result of where has the layout of its first operand, which later views need.
    return torch.where(x == 0, stopped, stopped)
