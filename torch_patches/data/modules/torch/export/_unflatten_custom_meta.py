"""Decides where ``unflatten`` takes ``meta["custom"]`` off the nodes of a call."""

from collections.abc import Collection, Iterator
from typing import Any

from torch.fx import Node
from torch.fx._custom_meta import same_tag


__all__ = ["tag_marks_region"]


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
    tagged = (n for n in _neighbours(nodes) if same_tag(n.meta.get("custom"), tag))
    return len({_operator(node) for node in tagged}) > 1
