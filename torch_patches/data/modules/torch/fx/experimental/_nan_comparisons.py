"""``f != f``, the test for NaN, on a float that an exported model reads from its data.

SymPy takes every expression to equal itself, and the tracers rely on that. So only the
model's own comparison is changed: it asks tensors, as does each later trace of the graph.
"""

import operator
from typing import Any

import torch
from torch.utils._sympy.symbol import free_symbol_is_type, SymT


__all__ = ["AS_TENSOR", "compare_as_tensors", "is_nan_test", "is_traced_nan_test"]

AS_TENSOR = {"dtype": torch.float64, "device": "cpu"}


def is_nan_test(method: str, a: object, b: object) -> bool:
    return (
        method in ("eq", "ne")
        and isinstance(a, torch.SymFloat)
        and isinstance(b, torch.SymFloat)
        and torch.compiler.is_exporting()
        and a.node.expr == b.node.expr
        and free_symbol_is_type(a.node.expr, SymT.UNBACKED_FLOAT)
    )


def is_traced_nan_test(method: str, a: object, b: object) -> bool:
    """The mode is off inside operators, and while Dynamo traces."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    mode = get_proxy_mode()
    return bool(mode and mode.pre_dispatch) and is_nan_test(method, a, b)


def compare_as_tensors(method: str, *numbers: Any) -> Any:
    a, b = (torch.scalar_tensor(number, **AS_TENSOR) for number in numbers)
    # Older releases cannot decompose an assertion on the item() of a bool.
    return getattr(operator, method)((a != b).long().item(), 0)
