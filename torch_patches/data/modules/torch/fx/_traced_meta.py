"""Lets a retrace see other metadata on a graph's nodes, without editing the graph."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

from .node import Node


__all__ = ["traced_meta", "tracing_with_meta"]

_metas: ContextVar[Mapping[Node, dict[str, Any]]] = ContextVar(
    "traced_metas", default=MappingProxyType({})
)


def traced_meta(node: Node) -> dict[str, Any]:
    """The metadata that ``node`` hands on to the nodes that are made from it."""
    return _metas.get().get(node, node.meta)


@contextmanager
def tracing_with_meta(metas: Mapping[Node, dict[str, Any]]) -> Iterator[None]:
    token = _metas.set({**_metas.get(), **metas})
    try:
        yield
    finally:
        _metas.reset(token)
