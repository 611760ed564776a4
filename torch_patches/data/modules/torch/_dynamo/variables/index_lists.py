"""Keeps the sizes and tensors in a list that indexes a tensor traced, in export.

Indexing reads the elements of such a list as ints. That specializes a size,
which torch.compile can make up for by compiling again, and export cannot.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch._dynamo.variables.constant import ConstantVariable
from torch._dynamo.variables.lists import ListVariable, TupleVariable
from torch._dynamo.variables.tensor import SymNodeVariable, TensorVariable
from torch._dynamo.variables.torch import TorchInGraphFunctionVariable
from torch._prims_common import is_integer_dtype
from torch.fx.experimental.symbolic_shapes import has_free_symbols


if TYPE_CHECKING:
    from collections.abc import Iterator

    from torch._dynamo.symbolic_convert import InstructionTranslatorBase
    from torch._dynamo.variables.base import VariableTracker


__all__ = ["trace_index_lists"]


def _elements(data: VariableTracker) -> Iterator[VariableTracker]:
    if isinstance(data, (ListVariable, TupleVariable)):
        for item in data.items:
            yield from _elements(item)
    else:
        yield data


def _is_traced(element: VariableTracker) -> bool:
    if isinstance(element, SymNodeVariable):
        size = element.sym_num
        return isinstance(size, torch.SymInt) and has_free_symbols(size)
    is_scalar = type(element) is TensorVariable and element.ndim == 0
    return is_scalar and is_integer_dtype(element.dtype)


def trace_index_lists(
    tx: InstructionTranslatorBase, indexed: VariableTracker, index: VariableTracker
) -> VariableTracker:
    """The index, with a tensor in place of each list that holds a traced element."""
    if not (torch.compiler.is_exporting() and indexed.is_tensor()):
        return index

    def convert(item: VariableTracker) -> VariableTracker:
        if not isinstance(item, (ListVariable, TupleVariable)):
            return item
        if not any(map(_is_traced, _elements(item))):
            return item
        build = TorchInGraphFunctionVariable(torch.tensor)
        cpu = ConstantVariable.create("cpu")
        return build.call_function(tx, [item], {"device": cpu})

    if isinstance(index, TupleVariable):
        return TupleVariable([convert(item) for item in index.items])
    # A list that holds tensors or lists is itself taken for a tuple
    if isinstance(index, ListVariable) and not any(
        item.is_tensor() or isinstance(item, (ListVariable, TupleVariable))
        for item in index.items
    ):
        return convert(index)
    return index
