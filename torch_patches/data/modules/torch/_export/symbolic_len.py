"""Lets ``len(tensor)`` stay symbolic while non-strict export runs a model's code.

Python turns whatever ``__len__`` returns into an int, so the builtin is replaced, as
``max`` and ``min`` are. Operators and Dynamo, which call it far more often than the model
does, get the real one back.
"""

import builtins
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch._subclasses._size_constants import may_specialize


__all__ = ["symbolic_len"]

_len = builtins.len
_is_replaced = ContextVar("len_is_replaced", default=False)


def _length(value: Any, /) -> Any:
    if getattr(type(value), "__len__", None) is torch.Tensor.__len__:
        size = value.__len__()
        # With Dim.AUTO the model may need an int, and export is free to fix the size.
        is_optional = isinstance(size, torch.SymInt) and may_specialize(size)
        return int(size) if is_optional else size
    return _len(value)


@contextmanager
def symbolic_len(enabled: bool) -> Iterator[None]:
    if _is_replaced.get() == enabled:
        yield
        return
    token = _is_replaced.set(enabled)
    builtins.len = _length if enabled else _len
    try:
        yield
    finally:
        builtins.len = _len if enabled else _length
        _is_replaced.reset(token)
