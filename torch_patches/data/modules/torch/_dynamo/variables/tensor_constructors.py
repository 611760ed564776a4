"""Traces the siblings of torch.tensor on data that they cannot read as it is."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch._dynamo.utils import proxy_args_kwargs
from torch._dynamo.variables.builder import wrap_fx_proxy
from torch._dynamo.variables.lists import ListVariable, SizeVariable, TupleVariable
from torch._dynamo.variables.tensor import (
    NumpyNdarrayVariable,
    SymNodeVariable,
    UnspecializedPythonVariable,
)
from torch._subclasses._size_constants import may_specialize
from torch.fx.experimental._tensor_constructors import construct


if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from torch._dynamo.symbolic_convert import InstructionTranslatorBase
    from torch._dynamo.variables.base import VariableTracker


def _elements(data: VariableTracker) -> Iterator[VariableTracker]:
    if isinstance(data, (ListVariable, TupleVariable)):
        for item in data.items:
            yield from _elements(item)
    else:
        yield data


def _needs_operators(data: VariableTracker, exporting: bool) -> bool:
    if data.is_tensor():
        return False
    elements = list(_elements(data))
    # These are Python numbers and arrays, whose dtypes are not those of their tensors
    if any(
        isinstance(e, (UnspecializedPythonVariable, NumpyNdarrayVariable))
        for e in elements
    ):
        return False
    sizes = [e.sym_num for e in elements if isinstance(e, SymNodeVariable)]
    sizes = [size for size in sizes if isinstance(size, torch.types.py_sym_types)]
    # Otherwise the constructor specializes the sizes. That lets a lone one be
    # read back, and torch.compile can compile again for other sizes.
    return (
        any(element.is_tensor() for element in elements)
        or not all(map(may_specialize, sizes))
        or (exporting and bool(sizes) and len(elements) > 1)
    )


def call_constructor(
    tx: InstructionTranslatorBase,
    name: str,
    args: Sequence[VariableTracker],
    kwargs: dict[str, VariableTracker],
) -> VariableTracker | None:
    given = [*args, *kwargs.values()]
    if name == "new" and any(
        isinstance(x, (SizeVariable, SymNodeVariable)) for x in given
    ):
        return None
    exporting = tx.export or torch.compiler.is_exporting()
    if not any(_needs_operators(x, exporting) for x in given):
        return None
    proxy_args, proxy_kwargs = proxy_args_kwargs(args, kwargs)
    proxy = tx.output.create_proxy(
        "call_function", construct, (name, *proxy_args), proxy_kwargs
    )
    return wrap_fx_proxy(tx, proxy)
