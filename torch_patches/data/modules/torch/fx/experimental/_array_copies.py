"""Copies the NumPy array that a constructor is about to copy.

The constructor lifts a view of the array and copies that, so the graph would
hold the view and read the array anew on each call.
"""

import sys
from typing import Any
from weakref import WeakValueDictionary

import torch


__all__ = ["copy_array_arguments"]

_ALWAYS_COPY = (torch.tensor, torch.Tensor.new_tensor)
_CONSTRUCTORS = frozenset({*_ALWAYS_COPY, torch.as_tensor, torch.asarray})
# So that a table which each layer converts is held once.
_last_copies: WeakValueDictionary[int, Any] = WeakValueDictionary()


def _copy_of(array: Any) -> Any:
    last = _last_copies.get(id(array))
    if last is None or any(
        describe(last) != describe(array)
        for describe in (lambda a: (a.shape, a.strides, a.dtype), lambda a: a.tobytes())
    ):
        last = _last_copies[id(array)] = array.copy(order="K")
    return last


def copy_array_arguments(
    func: object, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if func not in _CONSTRUCTORS or kwargs.get("copy") is False:
        return args, kwargs
    numpy = sys.modules.get("numpy")
    dtype, device = kwargs.get("dtype"), kwargs.get("device")

    def copy(value: Any) -> Any:
        if numpy is None or not isinstance(value, numpy.ndarray):
            return value
        copies = (
            func in _ALWAYS_COPY
            or kwargs.get("copy")
            or (dtype is not None and str(dtype) != f"torch.{value.dtype}")
            or (device is not None and torch.device(device).type != "cpu")
        )
        return _copy_of(value) if copies else value

    return tuple(map(copy, args)), {name: copy(v) for name, v in kwargs.items()}
