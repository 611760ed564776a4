"""Find the tensors whose storage as_strided reads through views of them."""

import operator

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves


aten = torch.ops.aten


def is_view(node: Node) -> bool:
    """Whether the node's tensors lie in the storage of its first argument."""
    if node.target is operator.getitem:
        return isinstance(node.args[0], Node) and is_view(node.args[0])
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    if not (node.target.is_view or node.target is aten._unsafe_view.default):
        return False
    # reshape is declared a view, but may copy.
    source = node.all_input_nodes[0].meta.get("val")
    return isinstance(source, torch.Tensor) and all(
        isinstance(value, torch.Tensor) and torch._C._is_alias_of(value, source)
        for value in tree_leaves(node.meta.get("val"))
    )


def is_read_by_as_strided(node: Node) -> bool:
    """Whether as_strided is applied to the node, or to a view of it."""
    return any(
        is_view(user)
        and user.args[0] is node
        and (user.target is aten.as_strided.default or is_read_by_as_strided(user))
        for user in node.users
    )
