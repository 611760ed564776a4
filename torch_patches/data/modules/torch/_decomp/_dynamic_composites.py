"""
Composite operators for export, where their C++ would fix or narrow a dynamic size.

Each returns ``NotImplemented`` for what the C++ handles as well, and for bad arguments,
which keeps the graphs and the errors of those calls.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp.decompositions import Reduction
from torch._ops import OpOverload
from torch._prims_common import canonicalize_dim


__all__ = ["in_export", "is_dynamic"]

aten = torch.ops.aten
_Composite = Callable[..., Any]


def in_export(*operators: OpOverload) -> Callable[[_Composite], _Composite]:
    """Let export try a function before the composite kernels of these operators."""
    key = DispatchKey.CompositeImplicitAutograd

    def kernel(op: OpOverload, first: _Composite, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_exporting():
            if (result := first(*args, **kwargs)) is not NotImplemented:
                return result
        return op._op_dk(key, *args, **kwargs)

    def register(composite: _Composite) -> _Composite:
        for op in operators:
            op.py_impl(key)(functools.partial(kernel, op, composite))
        return composite

    return register


def is_dynamic(*sizes: Any) -> bool:
    return any(isinstance(size, torch.SymInt) for size in sizes)


def _all_sizes(*tensors: Tensor) -> list[Any]:
    return [size for tensor in tensors for size in tensor.shape]


@in_export(aten.max_pool1d.default)
def max_pool1d(self: Tensor, *args: Any, **kwargs: Any) -> Any:
    if self.is_quantized or not is_dynamic(*self.shape[-2:]):
        return NotImplemented
    return aten.max_pool1d_with_indices(self, *args, **kwargs)[0]


@in_export(aten.take_along_dim.default)
def take_along_dim(self: Tensor, indices: Tensor, dim: int | None = None) -> Any:
    if indices.dtype != torch.long or not is_dynamic(*_all_sizes(self, indices)):
        return NotImplemented
    if dim is None:
        return self.reshape(-1).gather(0, indices.reshape(-1))
    if self.dim() != indices.dim():
        return NotImplemented
    dim = canonicalize_dim(self.dim(), dim)
    others = ([*t.shape[:dim], 1, *t.shape[dim + 1 :]] for t in (self, indices))
    shape = list(torch.broadcast_shapes(*others))
    shape[dim] = -1
    return self.expand(shape).gather(dim, indices.expand(shape) % self.size(dim))


@in_export(aten.kron.default)
def kron(self: Tensor, other: Tensor) -> Any:
    if not is_dynamic(*_all_sizes(self, other)):
        return NotImplemented
    rank = max(self.dim(), other.dim())
    outer, inner = ([1] * (rank - t.dim()) + list(t.shape) for t in (self, other))
    blocks = self.reshape([size for n in outer for size in (n, 1)])
    entries = other.reshape([size for n in inner for size in (1, n)])
    return (blocks * entries).reshape([m * n for m, n in zip(outer, inner)])


@in_export(aten.linalg_multi_dot.default)
def linalg_multi_dot(tensors: Sequence[Tensor]) -> Any:
    """Any order gives the product, so take the one that is cheapest for the example."""
    if len(tensors) < 2 or not is_dynamic(*_all_sizes(*tensors)):
        return NotImplemented
    first, *middle, last = tensors
    if {first.dim(), last.dim()} - {1, 2} or any(t.dim() != 2 for t in middle):
        return NotImplemented
    chain = [
        torch.atleast_2d(first),
        *middle,
        last if last.dim() == 2 else last[:, None],
    ]
    sides = [chain[0].shape[0], *(matrix.shape[1] for matrix in chain)]
    sides = [side.node.hint or 1 if is_dynamic(side) else side for side in sides]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The cost of this part of the chain, and where to split it."""
        options = []
        for split in range(start + 1, stop):
            cost = cheapest(start, split)[0] + cheapest(split, stop)[0]
            options.append((cost + sides[start] * sides[split] * sides[stop], split))
        return min(options, default=(0, stop))

    def product(start: int, stop: int) -> Tensor:
        if stop == start + 1:
            return chain[start]
        split = cheapest(start, stop)[1]
        return product(start, split).mm(product(split, stop))

    return product(0, len(chain)).view([*first.shape[:-1], *last.shape[1:]])


def _with_tolerance_of_size(op: OpOverload) -> _Composite:
    """The default tolerance grows with the longer side, which the C++ picks by a guard."""

    def composite(
        self: Tensor, *, atol: Any = None, rtol: Any = None, hermitian: bool = False
    ) -> Any:
        if rtol is not None or self.dim() < 2 or not is_dynamic(*self.shape[-2:]):
            return NotImplemented
        if not (self.is_floating_point() or self.is_complex()):
            return NotImplemented
        number = functools.partial(self.new_full, (), dtype=torch.float64)
        rtol = number(torch.sym_max(*self.shape[-2:])) * torch.finfo(self.dtype).eps
        if atol is not None:
            atol = atol if isinstance(atol, Tensor) else number(atol)
            rtol = rtol * ~(atol > 0)
        return op(self, atol=atol, rtol=rtol, hermitian=hermitian)

    return composite


in_export(
    aten.linalg_matrix_rank.atol_rtol_float, aten.linalg_matrix_rank.atol_rtol_tensor
)(_with_tolerance_of_size(aten.linalg_matrix_rank.atol_rtol_tensor))
in_export(aten.linalg_pinv.atol_rtol_float)(
    _with_tolerance_of_size(aten.linalg_pinv.atol_rtol_tensor)
)


@in_export(aten.cov.default)
def cov(
    self: Tensor, *, correction: int = 1, fweights: Any = None, aweights: Any = None
) -> Any:
    """The C++ reads a tensor to decide on a warning. With weights, it checks them too."""
    has_weights = fweights is not None or aweights is not None
    if has_weights or self.dim() > 2 or self.dtype == torch.bool:
        return NotImplemented
    rows = torch.atleast_2d(self)
    count = rows.shape[1]
    centered = rows - rows.sum(1, keepdim=True) / count
    result = centered.mm(centered.t().conj()) / torch.sym_max(count - correction, 0)
    return result.squeeze()


@in_export(aten.ctc_loss.IntList)
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Sequence[int],
    target_lengths: Sequence[int],
    blank: int = 0,
    reduction: int = Reduction.MEAN.value,
    zero_infinity: bool = False,
) -> Any:
    """For the mean, the C++ writes the lengths into a tensor, which has no memory here."""
    if reduction != Reduction.MEAN.value:
        return NotImplemented
    arguments = log_probs, targets, input_lengths, target_lengths, blank
    losses = aten.ctc_loss.IntList(*arguments, Reduction.NONE.value, zero_infinity)
    lengths = torch.stack([losses.new_full((), max(n, 1)) for n in target_lengths])
    return (losses / lengths).mean()


def _derivative(f: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Along the last axis. Each value is the slope of a parabola through three points."""
    length = f.shape[-1]
    torch._check(
        length > edge_order,
        lambda: (
            "torch.gradient expected each dimension size to be at least edge_order+1"
        ),
    )
    # Each sum is formed as in eager, which decides what inf and an overflow give.
    below, at, above = f[..., :-2], f[..., 1:-1], f[..., 2:]
    if isinstance(spacing, Tensor):
        torch._check(
            spacing.shape[0] == length,
            lambda: "torch.gradient expected one coordinate for each element",
        )
        steps = spacing.diff()
        h, k = steps[:-1], steps[1:]

        def slope(offset: Tensor) -> Tensor:
            """At ``offset`` from the middle point."""
            return (
                (2 * offset - k) / (h * (h + k)) * below
                + (k - h - 2 * offset) / (h * k) * at
                + (2 * offset + h) / (k * (h + k)) * above
            )

        inner = slope(torch.zeros_like(h))
        starts, ends = (
            (slope(-h), slope(k)) if edge_order == 2 else [f.diff() / steps] * 2
        )
    else:
        inner = (above - below) / spacing / 2
        starts = ends = f.diff() / spacing
        if edge_order == 2:
            starts = (-1.5 * below + 2 * at - 0.5 * above) / spacing
            ends = (0.5 * below - 2 * at + 1.5 * above) / spacing
    return torch.cat([starts[..., :1], inner, ends[..., -1:]], -1)


@in_export(*(getattr(aten.gradient, name) for name in aten.gradient.overloads()))
def gradient(
    self: Tensor, *, spacing: Any = None, dim: Any = None, edge_order: int = 1
) -> Any:
    if edge_order not in (1, 2) or self.dtype == torch.uint8:
        return NotImplemented
    dims = range(self.dim()) if dim is None else dim
    dims = dims if isinstance(dims, Sequence) else [dims]
    if not isinstance(spacing, Sequence):
        spacing = [1 if spacing is None else spacing] * len(dims)
    if not is_dynamic(*self.shape) or len(spacing) != len(dims):
        return NotImplemented
    if len({canonicalize_dim(self.dim(), axis) for axis in dims}) != len(dims):
        return NotImplemented
    if any(isinstance(step, Tensor) and step.dim() != 1 for step in spacing):
        return NotImplemented
    return [
        _derivative(self.movedim(axis, -1), step, edge_order).movedim(-1, axis)
        for axis, step in zip(dims, spacing)
    ]
