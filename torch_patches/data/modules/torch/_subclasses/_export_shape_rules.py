"""The shapes of operators that have no meta function, or one that fixes sizes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._prims_common import (
    canonicalize_dims,
    corresponding_real_dtype,
    make_contiguous_strides_for,
)


__all__ = ["apply_rule", "has_rule"]

aten = torch.ops.aten


def _check_matrices(name: str, a: Tensor) -> None:
    torch._check(
        a.dim() >= 2, lambda: f"{name}: input must have at least 2 dimensions."
    )
    torch._check(
        a.is_floating_point() or a.is_complex(),
        lambda: f"{name}: expected a floating point or complex input, got {a.dtype}",
    )


def _column_major(like: Tensor, shape: Sequence[Any]) -> Tensor:
    strides = make_contiguous_strides_for(tuple(shape), row_major=False)
    return like.new_empty_strided(shape, strides)


def geqrf(self: Tensor) -> tuple[Tensor, Tensor]:
    _check_matrices("torch.geqrf", self)
    *batch, rows, columns = self.shape
    reflectors = self.new_empty([*batch, torch.sym_min(rows, columns)])
    return _column_major(self, self.shape), reflectors


def linalg_pinv(self: Tensor, *, hermitian: bool = False, **tolerances: Any) -> Tensor:
    _check_matrices("linalg.pinv", self)
    *batch, rows, columns = self.shape
    if hermitian:
        torch._check(rows == columns, lambda: "linalg.pinv: expected square matrices")
    return self.new_empty([*batch, columns, rows])


def linalg_lstsq(
    self: Tensor, b: Tensor, rcond: Any = None, *, driver: str | None = None
) -> Any:
    from torch.fx.experimental.symbolic_shapes import guard_or_false, sym_eq

    _check_matrices("torch.linalg.lstsq", self)
    driver = (driver or ("gelsy" if self.device.type == "cpu" else "gels")).lower()
    *batch, rows, columns = self.shape
    if driver not in ("gels", "gelsy") and not guard_or_false(rows <= columns):
        return NotImplemented  # There are residuals only if the rank is full.
    is_vector = b.dim() == 1 or (
        b.dim() == self.dim() - 1 and bool(sym_eq(tuple(b.shape), (*batch, rows)))
    )
    *batch_of_b, rows_of_b, count = (*b.shape, 1) if is_vector else b.shape
    torch._check(
        rows == rows_of_b and self.dtype == b.dtype,
        lambda: "torch.linalg.lstsq: expected the same dtype and number of rows",
    )
    batch = list(torch.broadcast_shapes(batch, batch_of_b))
    # LAPACK writes the solution over a copy of b that has room for either.
    room = _column_major(self, [*batch, torch.sym_max(rows, columns), count])
    solution = room.as_strided([*batch, columns, count], room.stride())
    has_residuals = driver == "gels" and bool(rows > columns)
    spectrum = [*self.shape[:-2], torch.sym_min(rows, columns)]
    real = corresponding_real_dtype(self.dtype) if self.is_complex() else self.dtype
    return (
        solution.squeeze(-1) if is_vector else solution,
        self.new_empty([*batch, count] if has_residuals else 0, dtype=real),
        self.new_empty(0 if driver == "gels" else self.shape[:-2], dtype=torch.long),
        self.new_empty(0 if driver in ("gels", "gelsy") else spectrum, dtype=real),
    )


def hash_tensor(
    self: Tensor, dim: Sequence[int] = (), *, keepdim: bool = False, mode: int = 0
) -> Tensor:
    dims = canonicalize_dims(self.dim(), dim) if dim else range(self.dim())
    sizes = enumerate(self.shape)
    shape = [1 if d in dims else size for d, size in sizes if keepdim or d not in dims]
    return self.new_empty(shape, dtype=torch.uint64)


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Sequence[int],
    target_lengths: Sequence[int],
    blank: int = 0,
    zero_infinity: bool = False,
) -> tuple[Tensor, Tensor]:
    torch._check(log_probs.dim() == 3, lambda: "ctc_loss: log_probs must be 3-D")
    steps, batch, _ = log_probs.shape
    for lengths in (input_lengths, target_lengths):
        torch._check(
            len(lengths) == batch, lambda: "ctc_loss: expected a length per row"
        )
    states = 2 * max(target_lengths, default=0) + 1
    return log_probs.new_empty(batch), log_probs.new_empty([batch, steps, states])


_RULES: dict[Any, Callable[..., Any]] = {
    aten.geqrf.default: geqrf,
    aten.linalg_pinv.atol_rtol_tensor: linalg_pinv,
    aten.linalg_lstsq.default: linalg_lstsq,
    aten.hash_tensor.default: hash_tensor,
    aten._ctc_loss.default: ctc_loss,
}


def has_rule(func: OpOverload) -> bool:
    return func in _RULES and torch.compiler.is_exporting()


def apply_rule(fake_mode: Any, func: OpOverload, *args: Any, **kwargs: Any) -> Any:
    with fake_mode:
        return _RULES[func](*args, **kwargs)
