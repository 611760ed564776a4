"""Decides where ``unflatten`` may merge the ``meta["custom"]`` of several nodes."""

from collections.abc import Collection, Iterator
from typing import Any

from torch.fx import Graph, Node


__all__ = ["graphs_have_same_tags", "same_tag", "tag_marks_region"]


def same_tag(a: Any, b: Any) -> bool:
    """Like ``==``, but a copy equals its original even if it holds a tensor."""
    if a is b:
        return True
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same_tag(a[key], b[key]) for key in a)
    if type(a) is not type(b):
        return False
    if isinstance(a, (list, tuple)):
        return len(a) == len(b) and all(map(same_tag, a, b))
    if hasattr(a, "tolist"):
        return a.tolist() == b.tolist()
    if getattr(a, "__dict__", None) and not callable(a) and not isinstance(a, Node):
        return same_tag(vars(a), vars(b))
    return a == b


def _tag(node: Node) -> Any:
    return node.meta.get("custom") or {}


def graphs_have_same_tags(a: Graph, b: Graph) -> bool:
    return all(same_tag(_tag(x), _tag(y)) for x, y in zip(a.nodes, b.nodes))


def _operator(node: Node) -> tuple[str, str]:
    """Identifies the earliest known operator that ``node`` was derived from."""
    name, target = node.name, str(node.target)
    history = node.meta.get("from_node")
    while history:
        name, target = history[-1].name, history[-1].target
        history = history[-1].from_node
    return name, target


def _neighbours(nodes: Collection[Node]) -> Iterator[Node]:
    for node in nodes:
        yield from (n for n in (node.prev, node, node.next) if n.op == "call_function")


def tag_marks_region(tag: Any, nodes: Collection[Node]) -> bool:
    """
    Whether ``tag``, which all ``nodes`` of a module call have in the flat graph,
    describes the call. If a single operator has it, it describes that operator.
    """
    tagged = (node for node in _neighbours(nodes) if same_tag(_tag(node), tag))
    return len({_operator(node) for node in tagged}) > 1
