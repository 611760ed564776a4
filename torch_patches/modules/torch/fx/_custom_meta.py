"""Copying of ``meta["custom"]``, the tag that tools attach to nodes and modules."""

import copy
import pickle
import warnings
from collections import ChainMap
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from .node import Node


__all__ = ["TagCopier", "unshare_custom_meta"]

# A bare object() has no state, and is only useful while it keeps its identity.
_STATELESS = frozenset((str, int, float, bool, type(None), bytes, complex, object))
# Set by nested_compile_region to refer to the caller's own compilers.
_SHARED_KEY = "nested_region_config"


class TagCopier:
    """
    Makes copies of tags that have no mutable part in common with the original,
    or with each other. A node that a tag refers to is not copied: it is replaced
    by its entry in ``nodes``, if it has one.
    """

    def __init__(self, nodes: Mapping[Node, Node]) -> None:
        self._nodes = nodes

    def copy(self, tag: Any, owner: object) -> Any:
        """``owner`` is the node, or the name of the module, that has the tag."""
        return self._copy(tag, owner, {})

    @cached_property
    def _nodes_by_id(self) -> dict[int, Node]:
        by_id = {id(new): new for new in self._nodes.values()}
        return by_id | {id(old): new for old, new in self._nodes.items()}

    def _copy(self, value: Any, owner: object, memo: dict[int, Any]) -> Any:
        kind = type(value)
        if kind in _STATELESS:
            return value
        if id(value) in memo:
            return memo[id(value)]
        if kind is dict:
            entries = memo[id(value)] = {}
            for key, item in value.items():
                if type(key) is not str:
                    key = self._copy(key, owner, memo)
                if type(item) not in _STATELESS and key != _SHARED_KEY:
                    item = self._copy(item, owner, memo)
                entries[key] = item
            return entries
        if kind is list:
            items = memo[id(value)] = value.copy()
            for index, item in enumerate(value):
                if type(item) not in _STATELESS:
                    items[index] = self._copy(item, owner, memo)
            return items
        if kind is tuple:
            return tuple(self._copy(item, owner, memo) for item in value)
        if isinstance(value, Node):
            return self._nodes.get(value, value)
        try:
            return copy.deepcopy(value, ChainMap(memo, self._nodes_by_id))  # type: ignore[arg-type]
        except (TypeError, RuntimeError, copy.Error, pickle.PicklingError) as error:
            warnings.warn(
                f"The {kind.__name__} in the custom metadata of {owner} cannot be "
                f"copied, so it stays shared with the original: {error}",
                stacklevel=2,
            )
            return value


def unshare_custom_meta(modules: Iterable[Any]) -> None:
    """Give each module, and each node of its graph, a meta dict and tag of its own."""
    modules = list(modules)
    nodes = {node: node for module in modules for node in module.graph.nodes}
    copier = TagCopier(nodes)
    seen: set[int] = set()
    for owner in (*modules, *nodes):
        meta = getattr(owner, "meta", None)
        if meta is None:
            continue
        if id(meta) in seen:
            meta = owner.meta = dict(meta)
        seen.add(id(meta))
        if "custom" in meta:
            name = owner if isinstance(owner, Node) else type(owner).__name__
            meta["custom"] = copier.copy(meta["custom"], name)
