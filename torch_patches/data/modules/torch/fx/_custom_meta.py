"""Copying of ``meta["custom"]``, the tag that tools attach to nodes and modules."""

import operator
from collections import Counter, defaultdict, OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any


__all__ = ["copy_tag", "has_tag", "same_tag", "unshare_custom_meta"]

# Other subclasses may hold anything and be built in any way, so they are shared.
_DICTS = (dict, OrderedDict, defaultdict, Counter)
_CONTAINERS = (dict, list, set, tuple)


def copy_tag(tag: Any) -> Any:
    """Copy the dicts, lists, sets and tuples of a tag, and share every other object."""
    return _copy(tag, {})


def _copy(value: Any, memo: dict[int, Any]) -> Any:
    if id(value) in memo:
        return memo[id(value)]
    kind = type(value)
    if kind in _DICTS or kind is list:
        result = memo[id(value)] = value.copy()
        for key, item in enumerate(value) if kind is list else value.items():
            if issubclass(type(item), _CONTAINERS):
                result[key] = _copy(item, memo)
        return result
    if kind is set:
        return memo.setdefault(id(value), value.copy())
    if kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        items = [_copy(item, memo) for item in value]
        unchanged = all(map(operator.is_, items, value))
        result = value if unchanged else tuple.__new__(kind, items)
        return memo.setdefault(id(value), result)
    return value


def has_tag(meta: Mapping[str, Any]) -> bool:
    # Several passes leave an empty dict. A tensor has no truth value to ask for.
    tag = meta.get("custom")
    return bool(tag) if isinstance(tag, dict) else tag is not None


def same_tag(a: Any, b: Any) -> bool:
    try:
        return a is b or bool(a == b)
    except (RuntimeError, ValueError):  # Two tensors, arrays or cycles do not compare.
        return False


def unshare_custom_meta(modules: Iterable[Any]) -> None:
    """Give each module, and each node of its graph, a meta dict and tag of its own."""
    seen: set[int] = set()
    for module in modules:
        for owner in (module, *module.graph.nodes):
            meta = getattr(owner, "meta", None)
            if meta is None:
                continue
            if id(meta) in seen:
                meta = owner.meta = dict(meta)
            seen.add(id(meta))
            if "custom" in meta:
                meta["custom"] = copy_tag(meta["custom"])
