"""``math.pow`` of what export traces. Unlike ``**``, it always gives a float."""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true


__all__ = ["is_traced", "traced_pow"]


def is_traced(value: object) -> bool:
    return isinstance(value, (torch.Tensor, torch.SymInt, torch.SymFloat))


def traced_pow(x: Any, y: Any) -> Any:
    if dtypes := {v.dtype for v in (x, y) if isinstance(v, torch.Tensor)}:
        # Only in the default dtype does a 0-d tensor promote as a Python float does.
        if dtypes == {torch.get_default_dtype()}:
            return x**y
        x, y = (v.double() if isinstance(v, torch.Tensor) else v for v in (x, y))
        return (x**y).item()
    # A power of floats does not overflow, but it takes no negative base, and less
    # can be proved of it than of a square.
    if statically_known_true(x >= 0) and not (isinstance(y, int) and y <= 2):
        x = torch.sym_float(x)
    return torch.sym_float(x**y)
