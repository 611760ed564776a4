"""
Resize the input of an FFT in export, without asking whether it is too long or too short.

A negative amount of padding cuts, so one operator serves both cases.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._ops import OpOverload

from ._dynamic_composites import in_export, is_dynamic


__all__ = ["resize_dynamic_sizes"]

aten = torch.ops.aten


def resize_dynamic_sizes(
    x: Tensor, dims: Sequence[int], sizes: Sequence[Any]
) -> Tensor:
    """Give ``x`` those of the sizes that may be either more or less than its own."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    pad: list[Any] = [0] * 2 * x.dim()
    for dim, size in zip(dims, sizes):
        if not is_dynamic(size, x.size(dim)) or statically_known_true(size <= 0):
            continue
        extra = size - x.size(dim)
        if not any(map(statically_known_true, (extra > 0, extra == 0, extra < 0))):
            pad[-2 * (dim % x.dim()) - 1] = extra
    return torch.constant_pad_nd(x, pad) if is_dynamic(*pad) else x


def _transform(op: OpOverload, reads_half: bool, *args: Any, **kwargs: Any) -> Any:
    schema = op._schema.arguments
    values = [
        *args,
        *(kwargs.get(a.name, a.default_value) for a in schema[len(args) :]),
    ]
    x, sizes, dims = values[:3]
    if sizes is None:
        return NotImplemented
    sizes = list(sizes) if isinstance(sizes, Sequence) else [sizes]
    dims = range(-len(sizes), 0) if dims is None else dims
    dims = dims if isinstance(dims, Sequence) else [dims]
    if not sizes or len(dims) != len(sizes) or x.dim() == 0:
        return NotImplemented
    if reads_half and (is_dynamic(sizes[-1]) or sizes[-1] > 0):
        sizes[-1] = sizes[-1] // 2 + 1
    resized = resize_dynamic_sizes(x, dims, sizes)
    if resized is x:
        return NotImplemented
    return op._op_dk(DispatchKey.CompositeImplicitAutograd, resized, *values[1:])


for _kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    for _rank in ("", "2", "n"):
        _op = getattr(aten, f"fft_{_kind}{_rank}").default
        in_export(_op)(functools.partial(_transform, _op, _kind in ("irfft", "hfft")))
