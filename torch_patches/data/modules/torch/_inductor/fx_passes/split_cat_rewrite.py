"""
What the pre-grad patterns in split_cat.py share in order to stay sound.

A pre-grad graph is not functional. A cat or stack returns new storage with known
strides, which later code may write to or view, so its replacement must as well.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch.fx import map_arg, Node

from ..pattern_matcher import get_arg_value, get_mutation_region_id, PatternMatcherPass
from .split_cat_examples import is_node_meta_valid


class PreGradPatternPass(PatternMatcherPass):
    def apply(self, gm: torch.fx.GraphModule | torch.fx.Graph) -> int:
        # Example values are as the graph left them, and autograd refuses to compute
        # with a piece whose base was written to later on.
        with torch.no_grad():
            return super().apply(gm)


def example(node: Node) -> Any:
    return node.meta["example_value"]


def call_before(
    anchor: Node, target: Callable[..., Any], *args: Any, **kwargs: Any
) -> Node:
    with anchor.graph.inserting_before(anchor):
        node = anchor.graph.call_function(target, args, kwargs)
    node.meta["example_value"] = target(
        *map_arg(args, example), **map_arg(kwargs, example)
    )
    return node


def canonical_dim(node: Node) -> int:
    """The non-negative dim of a split, unbind, cat or stack."""
    dim: Any = get_arg_value(node, 2 if node.target is torch.split else 1, "dim") or 0
    if dim >= 0:
        return dim
    is_join = node.target in (torch.cat, torch.stack)
    return dim + example(node if is_join else node.all_input_nodes[0]).ndim


def can_rewrite(join: Node, source: Node) -> bool:
    """Whether the cat or stack `join` may read the input of the split `source`."""
    tensors = get_arg_value(join, 0, "tensors")
    return (
        isinstance(tensors, (list, tuple))
        and join.kwargs.get("out") is None
        and all(
            isinstance(node, Node)
            and "example_value" in node.meta
            and is_node_meta_valid(node)
            for node in (join, source, *source.all_input_nodes, *tensors)
        )
        and isinstance(get_arg_value(join, 1, "dim") or 0, int)
        # Between regions, a piece may have been resized or the grad mode switched.
        and get_mutation_region_id(join.graph, join)
        == get_mutation_region_id(join.graph, source)
    )


def replace_join(join: Node, result: Node, is_copy: bool = False) -> None:
    """Give the users of a cat or stack `result`, in storage like that of `join`."""
    layout = suggest_memory_format(example(join))
    if not is_copy or suggest_memory_format(example(result)) != layout:
        # After functionalization, the clone is dropped where nothing can tell.
        result = call_before(join, torch.clone, result, memory_format=layout)
    join.replace_all_uses_with(result)
