"""Copies the NumPy array that a constructor is about to copy.

The constructor lifts a view of the array and copies that, so the graph would
hold the view and read the array anew on each call.
"""

from __future__ import annotations

from typing import Any

import torch


__all__ = ["copy_array_arguments"]

_ALWAYS_COPY = (torch.tensor, torch.Tensor.new_tensor)
_CONSTRUCTORS = frozenset({*_ALWAYS_COPY, torch.as_tensor, torch.asarray})


def copy_array_arguments(
    func: object, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if func not in _CONSTRUCTORS or kwargs.get("copy") is False:
        return args, kwargs
    dtype, device = kwargs.get("dtype"), kwargs.get("device")

    def copy(value: Any) -> Any:
        if not hasattr(value, "__array_interface__") or not hasattr(value, "flags"):
            return value
        copies = (
            func in _ALWAYS_COPY
            or kwargs.get("copy")
            or (dtype is not None and str(dtype) != f"torch.{value.dtype}")
            or (device is not None and torch.device(device).type != "cpu")
        )
        return value.copy(order="K") if copies else value

    return tuple(map(copy, args)), {name: copy(v) for name, v in kwargs.items()}
