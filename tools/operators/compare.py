"""Tell a wrong result from one that is only rounded another way."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from operators.cases import Case


WRONG = ("wrong value", "wrong dtype", "wrong shape")
VERDICTS = (*WRONG, "error", "rounding", "right", "lowered", "untraced")
# Eager resizes bytes in fixed point.
ROUNDED_INTEGERS = ("nn.functional.interpolate", "nn.functional.upsample", "_upsample")


class Outcome(NamedTuple):
    verdict: str
    detail: str = ""


def compare_types(
    got: Sequence[tuple[torch.dtype, Sequence[Any]]], want: list[torch.Tensor]
) -> Outcome | None:
    for (dtype, shape), tensor in zip(got, want, strict=True):
        if dtype != tensor.dtype:
            return Outcome("wrong dtype", f"{dtype}, not {tensor.dtype}")
        if list(shape) != list(tensor.shape):
            return Outcome("wrong shape", f"{list(shape)}, not {list(tensor.shape)}")
    return None


def is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def close(got: torch.Tensor, want: torch.Tensor, steps: int) -> torch.Tensor:
    """Where they are within so many steps of `got`'s dtype, at the typical size."""
    if not is_inexact(got):
        return got == want
    step = max(torch.finfo(got.dtype).eps, 1e-6)
    wide = torch.complex128 if got.is_complex() else torch.float64
    got, want = got.to(wide), want.to(wide)
    sizes = want[want.isfinite()].abs()
    typical = float(sizes.median()) if sizes.numel() else 0.0
    tolerance = steps * step
    return torch.isclose(got, want, tolerance, tolerance * typical, equal_nan=True)


def precise_results(case: Case, want: list[torch.Tensor]) -> list[torch.Tensor]:
    """Eager's results without its rounding of intermediates to 16 bits."""
    halves = (torch.bfloat16, torch.float16)
    try:
        results = case(*(x.float() if x.dtype in halves else x for x in case.tensors))
    except RuntimeError:
        return want
    return [x.to(y.dtype) if x.shape == y.shape else y for x, y in zip(results, want)]


def compare(case: Case, got: list[torch.Tensor]) -> Outcome:
    want = case.eager()
    if outcome := compare_types([(x.dtype, x.shape) for x in got], want):
        return outcome
    if all(close(x, y, 1).all() for x, y in zip(got, want)):
        return Outcome("right")
    for index, (x, y, z) in enumerate(zip(got, want, precise_results(case, want))):
        fine = close(x, y, 8 if x.element_size() == 2 else 100)
        if is_inexact(x):
            fine |= close(x, z, 2)
        if case.name.startswith(ROUNDED_INTEGERS) and not is_inexact(case.tensors[0]):
            fine |= (x.double() - y.double()).abs() <= 1
        if not fine.all():
            at = tuple((~fine).nonzero()[0].tolist())
            operands = [t[at].item() for t in case.tensors if t.shape == x.shape]
            return Outcome(
                "wrong value",
                f"{int((~fine).sum())} of {x.numel()} in result {index}; at {list(at)}, "
                f"{operands or 'it'} gives {x[at].item()}, not {y[at].item()}",
            )
    return Outcome("rounding")
