"""Measures how far a result is from the eager model's."""

import math
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import torch
from torch_patches.checker.values import HUGE


_TOLERANCES = {
    torch.float64: 1e-7,
    torch.float32: 1e-4,
    torch.float16: 4e-3,
    torch.bfloat16: 3e-2,
}
HALF = (torch.bfloat16, torch.float16)
_NUMBERS = (bool, int, float, complex)


@dataclass
class Gap:
    """How two values differ."""

    text: str
    #: The norm of the error. Infinite if shapes, types or NaNs differ.
    norm: float = math.inf
    tolerances: tuple[float, float] = (0, 0)


def coarsest_float(dtypes: Container[torch.dtype]) -> torch.dtype:
    return next((d for d in (*HALF, torch.float32) if d in dtypes), torch.float64)


def identical(a: torch.Tensor, b: torch.Tensor) -> bool:
    a = a.dequantize().cpu() if a.is_quantized else a.cpu()
    return a.shape == b.shape and bool(((a == b) | ((a != a) & (b != b))).all())


def gap(
    actual: Any,
    expected: Any,
    precision: torch.dtype | None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Gap | None:
    """None if the values agree, within the tolerance of `precision` if one is given."""
    if isinstance(expected, _NUMBERS):
        # A compiled program may return a number as a tensor.
        if isinstance(actual, torch.Tensor) and actual.numel() == 1:
            actual = actual.item()
        if isinstance(actual, _NUMBERS) and isinstance(expected, float):
            actual, expected = torch.tensor([actual, expected], dtype=torch.float64)
    if not (isinstance(actual, torch.Tensor) and isinstance(expected, torch.Tensor)):
        if _show(actual) == _show(expected):
            return None
        return Gap(f"is {_show(actual)}, eager gives {_show(expected)}")
    if actual.shape != expected.shape:
        shapes = list(actual.shape), list(expected.shape)
        return Gap("has shape {}, eager gives {}".format(*shapes))
    if actual.dtype != expected.dtype:
        return Gap(f"has dtype {actual.dtype}, eager gives {expected.dtype}")
    if expected.is_complex():
        actual = torch.view_as_real(actual.resolve_conj())
        expected = torch.view_as_real(expected.resolve_conj())
    if expected.is_floating_point():
        return _float_gap(actual, expected, precision, rtol, atol)
    if torch.equal(actual, expected):
        return None
    differs = actual != expected
    error = (actual.double() - expected.double()).abs()
    return Gap(_describe(actual, expected, differs, error), int(differs.sum()))


def _float_gap(
    actual: torch.Tensor,
    expected: torch.Tensor,
    precision: torch.dtype | None,
    rtol: float | None,
    atol: float | None,
) -> Gap | None:
    dtype = expected.dtype
    if dtype != torch.float64:
        actual, expected = actual.float(), expected.float()
    if torch.equal(actual, expected):
        return None
    if rtol is None:
        dtypes = (dtype, precision) if precision else ()
        rtol = max((_TOLERANCES.get(d, torch.finfo(d).eps) for d in dtypes), default=0)
    if atol is None:
        atol = rtol * _typical(expected)
    differs = ~torch.isclose(actual, expected, rtol, atol, equal_nan=True)
    if not differs.any():
        return None
    error = (actual - expected).abs().nan_to_num(math.inf, math.inf)
    error = error.masked_fill(~differs, 0)
    norm = float(torch.linalg.vector_norm(error, dtype=torch.float64))
    return Gap(_describe(actual, expected, differs, error), norm, (rtol, atol))


def _typical(values: torch.Tensor) -> float:
    """The size of an ordinary element, which neither zeros nor masks distort."""
    sample = values.flatten()[:: values.numel() // 100_003 + 1].abs()
    for ordinary in ((sample > 0) & (sample < HUGE), (sample > 0) & sample.isfinite()):
        if ordinary.any():
            return float(sample[ordinary].median())
    return 0.01


def _describe(
    actual: torch.Tensor,
    expected: torch.Tensor,
    differs: torch.Tensor,
    error: torch.Tensor,
) -> str:
    worst = int(error.argmax())
    got, want = actual.flatten()[worst].item(), expected.flatten()[worst].item()
    if isinstance(want, float):
        got, want = f"{got:.6g}", f"{want:.6g}"
    size = f"off by {float(error.flatten()[worst]):.3g}"
    if actual.numel() == 1:
        return f"is {got}, eager gives {want} ({size})"
    index = [int(i) for i in torch.unravel_index(torch.tensor(worst), actual.shape)]
    count = f"{int(differs.sum())} of {actual.numel()} differ"
    return f"has {got} at {index}, eager gives {want} ({size}; {count})"


def _show(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return "a tensor"
    if value is None or isinstance(value, (*_NUMBERS, str, torch.dtype, torch.device)):
        return repr(value)
    return f"a {(value if isinstance(value, type) else type(value)).__name__}"
