"""Make an example in which no size that was declared dynamic is 1."""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
import torch.utils._pytree as pytree
from torch._dynamo.exc import UserError

from .dynamic_shapes import (
    _combine_args,
    _DerivedDim,
    _DimHint,
    _DimHintType,
    _tree_map_with_path,
    Dim,
)


__all__ = ["Inputs", "enlarged_example"]

Inputs = tuple[tuple[Any, ...], dict[str, Any]]


class _Size(NamedTuple):
    """A size of an input, which is ``step * root + offset``."""

    tensor: torch.Tensor
    axis: int
    root: Dim | _DimHint
    step: int = 1
    offset: int = 0

    @property
    def value(self) -> int:
        return self.tensor.shape[self.axis]


def _sizes_by_root(arguments: Any, dynamic_shapes: Any) -> list[list[_Size]]:
    groups: defaultdict[object, list[_Size]] = defaultdict(list)

    def visit(path: pytree.KeyPath, tensor: Any, shape: Any) -> None:
        if not (torch.is_tensor(tensor) and isinstance(shape, (dict, tuple, list))):
            return
        for axis, dim in shape.items() if isinstance(shape, dict) else enumerate(shape):
            if axis not in range(-tensor.dim(), tensor.dim()):
                continue
            axis %= tensor.dim()
            if isinstance(dim, _DerivedDim):
                size = _Size(tensor, axis, dim.root, dim.fn(1) - dim.fn(0), dim.fn(0))
                groups[dim.root.__name__].append(size)
            elif isinstance(dim, Dim):
                groups[dim.__name__].append(_Size(tensor, axis, dim))
            elif isinstance(dim, _DimHint) and dim.type == _DimHintType.DYNAMIC:
                groups[id(tensor), axis].append(_Size(tensor, axis, dim))

    if isinstance(dynamic_shapes, (tuple, list)):
        arguments = type(dynamic_shapes)(arguments.values())
    try:
        _tree_map_with_path(visit, arguments, dynamic_shapes, tree_name="inputs")
    except UserError:
        return []  # Export checks the structure next, and has the better message.
    return list(groups.values())


def _growth(sizes: list[_Size], wanted: int) -> int:
    """What to add to the root of these sizes, as far as its range allows."""
    for size in sizes:
        if size.tensor.is_nested or size.tensor.layout != torch.strided:
            return 0
        if type(size.value) is not int:
            return 0
    first = sizes[0]
    root = (first.value - first.offset) // first.step
    if min(root, *(size.value for size in sizes)) != 1:
        return 0
    if first.root.min is not None and root < first.root.min:
        return 0
    room = wanted if first.root.max is None else first.root.max - root
    return int(max(0, min(wanted, room)))


def _enlarge(tensor: torch.Tensor, extra: dict[int, int]) -> torch.Tensor:
    # The stride of a size of 1 means nothing, so such an axis keeps its place.
    long = [axis for axis, size in enumerate(tensor.shape) if size != 1]
    by_stride = iter(sorted(long, key=tensor.stride, reverse=True))
    order = [next(by_stride) if axis in long else axis for axis in range(tensor.dim())]
    larger = tensor.detach().permute(order)
    if type(tensor) is torch.Tensor:  # Tracing reads no values.
        larger = larger.new_empty([tensor.size(a) + extra.get(a, 0) for a in order])
    else:
        for axis, count in extra.items():
            piece = larger.narrow(order.index(axis), 0, 1)
            larger = torch.cat([larger, *[piece] * count], order.index(axis))
    larger = larger.contiguous().permute([order.index(a) for a in range(len(order))])
    return larger.detach().requires_grad_(tensor.requires_grad)


def enlarged_example(
    mod: torch.nn.Module, example: Inputs, dynamic_shapes: Any, by: int
) -> Inputs | None:
    """None if the example serves as it is. No tensor may occur twice in it."""
    extra: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for sizes in _sizes_by_root(_combine_args(mod, *example), dynamic_shapes):
        if growth := _growth(sizes, by):
            for size in sizes:
                extra[id(size.tensor)][size.axis] = size.step * growth
    if not extra:
        return None
    return pytree.tree_map(
        lambda leaf: _enlarge(leaf, extra[id(leaf)]) if id(leaf) in extra else leaf,
        example,
    )
