"""Sends the siblings of torch.tensor to it when their data holds traced values."""

from __future__ import annotations

from typing import Any, TYPE_CHECKING

import torch
from torch._dynamo.variables.base import VariableTracker
from torch._dynamo.variables.lists import ListVariable, SizeVariable, TupleVariable
from torch._dynamo.variables.tensor import SymNodeVariable
from torch.fx.experimental._tensor_constructors import bind_constructor


if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from torch._dynamo.symbolic_convert import InstructionTranslatorBase


def _holds_traced_values(data: VariableTracker) -> bool:
    if isinstance(data, (ListVariable, TupleVariable)):
        return any(x.is_tensor() or _holds_traced_values(x) for x in data.items)
    return isinstance(data, SymNodeVariable)


def call_as_torch_tensor(
    tx: InstructionTranslatorBase,
    func: Callable[..., Any],
    args: Sequence[VariableTracker],
    kwargs: dict[str, VariableTracker],
) -> VariableTracker | None:
    given = [x.realize() for x in (*args, *kwargs.values())]
    traced = [x for x in given if _holds_traced_values(x)]
    if len(traced) != 1:
        return None
    data = traced[0]
    is_list = isinstance(data, (ListVariable, TupleVariable))
    stand_in = [] if is_list and not isinstance(data, SizeVariable) else data

    values = []
    for x in given:
        if x is data:
            values.append(stand_in)
        elif x.is_tensor():
            values.append(x.as_proxy().node.meta["example_value"])
        elif x.is_python_constant():
            values.append(x.as_python_constant())
        else:
            return None
    bound = bind_constructor(
        func, values[: len(args)], dict(zip(kwargs, values[len(args) :]))
    )
    if bound is None or bound[0] is not stand_in:
        return None
    options = {name: VariableTracker.build(tx, v) for name, v in bound[1].items()}
    return VariableTracker.build(tx, torch.tensor).call_function(tx, [data], options)
