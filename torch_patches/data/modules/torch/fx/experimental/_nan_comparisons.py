"""``f != f``, the test for NaN, on a float that an exported model reads from its data.

SymPy takes every expression to equal itself, and the tracers rely on that. So only the
model's own comparison is changed: it asks a tensor, as does each later trace of the graph.
"""

import operator
from typing import Any

import torch
from torch.utils._sympy.symbol import free_symbol_is_type, SymT


__all__ = ["AS_TENSOR", "is_nan_test", "is_traced_nan_test", "nan_test", "ON_COUNT"]

AS_TENSOR = {"dtype": torch.float64, "device": "cpu"}
# As questions on the count of NaNs. Older releases cannot decompose an assertion on the
# item() of a bool, and strict export drops one that an item() is 0.
ON_COUNT = {"eq": (operator.lt, 1), "ne": (operator.gt, 0)}


def is_nan_test(method: str, a: object, b: object) -> bool:
    return (
        a is b
        and method in ON_COUNT
        and isinstance(a, torch.SymFloat)
        and torch.compiler.is_exporting()
        and free_symbol_is_type(a.node.expr, SymT.UNBACKED_FLOAT)
    )


def is_traced_nan_test(method: str, a: object, b: object) -> bool:
    """The mode is off inside operators, and while Dynamo traces."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    mode = get_proxy_mode()
    return bool(mode and mode.pre_dispatch) and is_nan_test(method, a, b)


def nan_test(method: str, number: Any) -> Any:
    count = torch.scalar_tensor(number, **AS_TENSOR).isnan().long().item()
    compare, bound = ON_COUNT[method]
    return compare(count, bound)
