"""Tells memory that a function keeps between calls from memory made in one call."""

from __future__ import annotations

import array
import gc
import mmap
import types
from typing import Any, TYPE_CHECKING

import torch
from torch._subclasses._tensor_writes import storage_of
from torch.fx.experimental._traced_memory import is_real


if TYPE_CHECKING:
    from collections.abc import Iterable


__all__ = ["addresses_of", "overlap", "reachable_addresses"]


def overlap(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)


def addresses_of(tensor: torch.Tensor) -> range:
    storage = storage_of(tensor)
    if storage is None:
        return range(0)
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())


def _is_ours(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in ("torch", "builtins")


def _names_in(code: types.CodeType) -> set[str]:
    inner = (c for c in code.co_consts if isinstance(c, types.CodeType))
    return set(code.co_names).union(*map(_names_in, inner))


def _globals_named(namespace: dict[str, Any], names: set[str]) -> list[Any]:
    """Also those of the modules among them, for code such as ``config.table``."""
    found = [namespace[name] for name in names if name in namespace]
    for module in tuple(found):
        if isinstance(module, types.ModuleType) and not _is_ours(module.__name__):
            found += [value for name, value in vars(module).items() if name in names]
    return found


def _references(obj: object) -> Iterable[object]:
    """What the user's code can get to from ``obj``."""
    if isinstance(obj, types.FunctionType):
        found = [obj.__closure__, obj.__defaults__, obj.__kwdefaults__, obj.__dict__]
        if not _is_ours(obj.__globals__.get("__name__")):
            found += _globals_named(obj.__globals__, _names_in(obj.__code__))
        return found
    if isinstance(obj, type):
        return () if _is_ours(obj.__module__) else (*vars(obj).values(), obj.__bases__)
    if isinstance(obj, (types.ModuleType, types.FrameType, types.BuiltinFunctionType)):
        return ()
    if type(obj).__module__.startswith("torch.") and not isinstance(
        obj, torch.nn.Module
    ):
        return ()
    return gc.get_referents(obj)


def reachable_addresses(function: object) -> list[range]:
    """The tensors, arrays and buffers in its attributes, closures and globals."""
    found = []
    seen = {id(function): function}
    pending = [function]
    while pending:
        obj = pending.pop()
        following: Iterable[object] = ()
        if isinstance(obj, torch.Tensor):
            if is_real(obj):
                found.append(addresses_of(obj))
        elif isinstance(obj, (bytearray, array.array, mmap.mmap)):
            if not getattr(obj, "closed", False) and len(obj) > 0:
                found.append(addresses_of(torch.frombuffer(obj, dtype=torch.uint8)))
        elif hasattr(type(obj), "__array_interface__") and hasattr(type(obj), "base"):
            start = obj.__array_interface__["data"][0]  # type: ignore[attr-defined]
            found.append(range(start, start + obj.nbytes))  # type: ignore[attr-defined]
            following = [obj.base]  # type: ignore[attr-defined]
        else:
            following = _references(obj)
        for other in following:
            if id(other) not in seen:
                seen[id(other)] = other
                pending.append(other)
    return found
