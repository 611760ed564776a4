"""In export, leave ``max`` and ``min`` to ``torch._export.max_and_min``."""

from __future__ import annotations

from typing import Any, TYPE_CHECKING

from torch._dynamo.variables.builder import wrap_fx_proxy
from torch._dynamo.variables.tensor import SymNodeVariable, TensorVariable


if TYPE_CHECKING:
    from torch._dynamo.symbolic_convert import InstructionTranslatorBase
    from torch._dynamo.variables.base import VariableTracker


__all__ = ["trace_choice"]


def _value_of(operand: VariableTracker) -> Any:
    if isinstance(operand, SymNodeVariable):
        return operand.sym_num
    if type(operand) is TensorVariable:
        return operand.as_proxy().node.meta["example_value"]
    return operand.as_python_constant() if operand.is_python_constant() else None


def trace_choice(
    tx: InstructionTranslatorBase, a: VariableTracker, b: VariableTracker, name: str
) -> VariableTracker | None:
    from torch._export.max_and_min import choose, needs_care

    a, b = a.realize(), b.realize()
    if not needs_care(_value_of(a), _value_of(b)):
        return None
    args = (a.as_proxy(), b.as_proxy(), name == "max")
    return wrap_fx_proxy(tx, tx.output.create_proxy("call_function", choose, args, {}))
