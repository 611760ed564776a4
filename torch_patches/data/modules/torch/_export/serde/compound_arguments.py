"""
Arguments for which the schema's ``Argument`` has no case of their own.

Each is written as a dict argument that holds its kind under ``_KIND``, followed
by its parts. Only arguments that could not be saved at all take this form.
"""

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Graph, Node

from .schema import Argument


__all__ = [
    "indexes_tensor",
    "is_packed",
    "pack_index",
    "pack_list",
    "pack_valueless_node",
    "unpack",
]

_KIND = "__compound__"


def _pack(kind: str, parts: Iterable[Any]) -> dict[str, Any]:
    return {_KIND: kind, **{str(index): part for index, part in enumerate(parts)}}


def _calls(graph: Graph) -> list[Node]:
    # Loading adds a getitem for each unused result, so those cannot be counted.
    calls = (node for node in graph.nodes if node.op == "call_function")
    return [node for node in calls if node.target is not operator.getitem]


def pack_list(items: Iterable[Any]) -> dict[str, Any]:
    """Packs items that differ in type. Like any sequence, they load as a list."""
    return _pack("list", items)


def indexes_tensor(getitem: Node) -> bool:
    source = getitem.args[0]
    return isinstance(source, Node) and isinstance(source.meta.get("val"), torch.Tensor)


def pack_index(index: Any) -> Any:
    """Packs the index of a tensor, where a tuple and a list mean different things."""
    if isinstance(index, tuple):
        return _pack("tuple", map(pack_index, index))
    if isinstance(index, slice):
        return _pack("slice", (index.start, index.stop, index.step))
    return _pack("ellipsis", ()) if index is ... else index


def pack_valueless_node(node: Node) -> dict[str, Any]:
    """Packs a call such as ``_enter_autocast``, whose result has no name in the file."""
    return _pack("call", [_calls(node.graph).index(node)])


def is_packed(arg: Argument) -> bool:
    return arg.type == "as_string_to_argument" and _KIND in arg.value


def unpack(arg: dict[str, Any], graph: Graph) -> Any:
    """Returns an ordinary dict as it is. ``graph`` is the one being loaded."""
    if _KIND not in arg:
        return arg
    parts = [arg[str(index)] for index in range(len(arg) - 1)]
    if arg[_KIND] == "list":
        return parts
    if arg[_KIND] == "tuple":
        return tuple(parts)
    if arg[_KIND] == "slice":
        return slice(*parts)
    if arg[_KIND] == "ellipsis":
        return ...
    if arg[_KIND] == "call":
        return _calls(graph)[parts[0]]
    raise ValueError(f"Unknown kind of compound argument: {arg[_KIND]!r}")
