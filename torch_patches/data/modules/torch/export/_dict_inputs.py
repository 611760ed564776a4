"""Match the dicts of a call to those of the exported call by key."""

from collections import defaultdict, OrderedDict
from typing import Any

import torch
import torch.utils._pytree as pytree


__all__ = ["leaves_by_key", "reorder_dicts"]

_DICTS = (dict, OrderedDict, defaultdict)


def _keys(spec: pytree.TreeSpec) -> list[Any]:
    return spec.context[1] if spec.type is defaultdict else spec.context


def reorder_dicts(tree: Any, spec: pytree.TreeSpec) -> Any:
    """``tree`` with its dicts, at any depth, in the order that they have in ``spec``.

    What differs from ``spec`` in another way is left for the caller to report.
    """
    node_type = pytree._get_node_type(tree)
    if node_type is not spec.type:
        return tree
    node = pytree.SUPPORTED_NODES[node_type]
    if node_type in _DICTS:
        keys = _keys(spec)
        if set(tree) != set(keys):
            return tree
        children, context = [tree[key] for key in keys], spec.context
        changed = list(tree) != keys
    else:
        children, context = node.flatten_fn(tree)
        changed = False
    children = list(children)
    for i, child_spec in enumerate(spec.children()[: len(children)]):
        if not child_spec.is_leaf():
            child = reorder_dicts(children[i], child_spec)
            changed = changed or child is not children[i]
            children[i] = child
    return node.unflatten_fn(children, context) if changed else tree


def leaves_by_key(tree: Any, spec: pytree.TreeSpec) -> list[Any]:
    """The leaves of ``(args, kwargs)`` in the order of ``spec``, for a compiled model.

    That takes nothing but tensors, so other values may be added or left out.
    """
    args, kwargs = tree
    # A small model runs in less time than it takes to walk the tree.
    if not kwargs and all(type(arg) is torch.Tensor for arg in args):
        return list(args)
    return _leaves_by_key(tree, spec)


def _leaves_by_key(tree: Any, spec: pytree.TreeSpec) -> list[Any]:
    node_type = pytree._get_node_type(tree)
    if node_type not in pytree.SUPPORTED_NODES:
        return [tree]
    if node_type in _DICTS and spec.type in _DICTS:
        keys = _keys(spec)
        if list(tree) != keys:
            _refuse_unknown_tensors(tree, keys)
        children = [tree.get(key) for key in keys]
    else:
        children, _ = pytree.SUPPORTED_NODES[node_type].flatten_fn(tree)
        if len(children) != spec.num_children:
            return pytree.tree_leaves(tree)
    leaves = []
    for child, child_spec in zip(children, spec.children()):
        leaves += _leaves_by_key(child, child_spec)
    return leaves


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_iter(tree) if isinstance(leaf, torch.Tensor)]


def _refuse_unknown_tensors(tree: dict[Any, Any], keys: list[Any]) -> None:
    known = set(keys)
    if any(key not in known and _tensors(value) for key, value in tree.items()):
        raise ValueError(
            f"Ran into a dict key mismatch: got the keys {list(tree)} "
            f"but expected {keys}"
        )
