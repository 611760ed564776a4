"""
The example values of a pre-grad graph are as the whole graph left them, and not as
they were when their node ran.
"""

import torch
from torch.fx import Node

from . import group_batch_fusion


_IN_PLACE_VIEWS = (
    "as_strided_",
    "resize_",
    "resize_as_",
    "set_",
    "squeeze_",
    "swapaxes_",
    "swapdims_",
    "t_",
    "transpose_",
    "unsqueeze_",
)


def _is_reshaped_in_place(node: Node) -> bool:
    value, pending = node.meta.get("example_value"), [node]
    while pending and isinstance(value, torch.Tensor):
        for user in pending.pop().users:
            if user.meta.get("example_value") is value:
                if getattr(user.target, "__name__", user.target) in _IN_PLACE_VIEWS:
                    return True
                pending.append(user)
    return False


def is_node_meta_valid(node: Node | None) -> bool:
    """
    Whether `node` has an example value that can be trusted. An op such as
    `unsqueeze_` changes the example value of the earlier node as well.
    """
    if node is None or not group_batch_fusion.is_node_meta_valid(node):
        return group_batch_fusion.is_node_meta_valid(node)
    related = [node]
    if isinstance(node.meta.get("example_value"), (list, tuple)):
        related = [*node.all_input_nodes, *node.users]
    return not any(map(_is_reshaped_in_place, related))
