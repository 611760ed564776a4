"""Tensors with awkward values and layouts."""

import math

import torch


def extremes(dtype: torch.dtype) -> list[float]:
    info = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    values = [info.min, info.max, 0, 1, 2, 7]
    if dtype.is_floating_point:
        return [*values, -1, -0.0, 0.5, -2.5, math.inf, -math.inf, math.nan]
    return [*values, info.min + 1, info.max - 1, -1 if info.min else 128]


def ordinary(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    if dtype.is_floating_point:
        return (torch.randn(shape) * 3).to(dtype)
    info = torch.iinfo(dtype)
    return torch.randint(max(info.min, -999), min(info.max, 999), shape, dtype=dtype)


def awkward(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """Half of the elements are the dtype's extremes and other special values."""
    values = ordinary(shape, dtype)
    if dtype == torch.bool:
        return values
    special = torch.tensor(extremes(dtype), dtype=dtype)
    chosen = special[torch.randint(len(special), shape)]
    return torch.where(torch.rand(shape) < 0.5, chosen, values)


def lopsided(shape: tuple[int, int], dtype: torch.dtype) -> torch.Tensor:
    """Has rows and columns of one sign, whose reduction shows a stray zero."""
    values = ordinary(shape, dtype)
    if dtype == torch.bool:
        high, low = torch.ones_like(values), torch.zeros_like(values)
    else:
        high = torch.randint(2, 100, shape).to(dtype)
        low = -high
    values[0], values[1], values[:, 0], values[:, 1] = (
        high[0],
        low[1],
        high[:, 0],
        low[:, 1],
    )
    values[:2, :2], values[1, :2] = high[:2, :2], low[1, :2]
    if not dtype.is_floating_point:
        values[2:6, 2:] = awkward((4, shape[1] - 2), dtype)
    return values


def tiled(tensor: torch.Tensor, old: int, new: int) -> torch.Tensor:
    """Repeats the tensor along each dimension of size `old`, to size `new`."""
    for dim, size in enumerate(tensor.shape):
        if size == old:
            tensor = tensor.index_select(dim, torch.arange(new) % old)
    return tensor


def with_offset(tensor: torch.Tensor) -> torch.Tensor:
    storage = tensor.new_ones(tensor.numel() + 6)
    return storage[3:-3].view(tensor.shape).copy_(tensor)


def with_odd_strides(tensor: torch.Tensor) -> torch.Tensor:
    """Has an offset, gaps, and its dimensions in reverse order."""
    storage = tensor.new_ones([*(size + 1 for size in reversed(tensor.shape)), 3])
    inner = storage[(*[slice(1, None)] * tensor.dim(), 1)]
    return inner.permute(list(reversed(range(tensor.dim())))).copy_(tensor)


def spread(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that `sliced` turns back into this one."""
    return torch.stack([torch.ones_like(tensor), -tensor], -1)


def sliced(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.neg()[..., 1]
