"""
Saves the ``meta["custom"]`` of nodes that have no ``Node`` in the schema.

Placeholders, outputs, getitems and the get_attr of a subgraph are implied by
their neighbours, so their tags go into the metadata of the operator, or of the
module, that implies them. Readers that do not know ``KEY`` ignore it.
"""

import json
import logging
import operator
from collections.abc import Iterator
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch.fx import GraphModule, Node
from torch.fx._custom_meta import has_tag
from torch.fx.graph_module import _get_attr


__all__ = ["KEY", "restore_tags", "serialize_tags"]

log = logging.getLogger(__name__)

KEY = "custom_by_position"


def _encode(value: Any) -> Any:
    """Unlike plain JSON, this keeps tuples, and keys that are not strings."""
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": [_encode(item) for item in value]}
    if isinstance(value, dict):
        return {"dict": [[_encode(k), _encode(v)] for k, v in value.items()]}
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "tuple" in value:
        return tuple(_decode(item) for item in value["tuple"])
    return {_decode(k): _decode(v) for k, v in value["dict"]}


def _boundary(gm: GraphModule, prefix: str) -> Iterator[tuple[str, Any]]:
    for index, node in enumerate(gm.graph.find_nodes(op="placeholder")):
        yield f"{prefix}input{index}", node
    for node in gm.graph.find_nodes(op="output"):
        yield f"{prefix}output", node


def _results(node: Node, prefix: str) -> Iterator[tuple[str, Any]]:
    for user in node.users:
        if user.target is operator.getitem and user.args[0] is node:
            position = f"{prefix}[{user.args[1]}]"
            yield position, user
            yield from _results(user, position)


def _implied(owner: Node | GraphModule, root: Any) -> Iterator[tuple[str, Any]]:
    """The nodes and modules that ``owner`` implies, by their position."""
    if isinstance(owner, GraphModule):
        yield from _boundary(owner, "")
        return
    yield from _results(owner, "result")
    if isinstance(owner.target, torch._ops.HigherOrderOperator):
        leaves = pytree.tree_leaves((owner.args, owner.kwargs))
        attrs = [a for a in leaves if isinstance(a, Node) and a.op == "get_attr"]
        for index, attr in enumerate(attrs):
            yield f"attr{index}", attr
            if isinstance(module := _get_attr(root, attr.target), GraphModule):
                yield f"attr{index}.module", module
                yield from _boundary(module, f"attr{index}.")


def serialize_tags(owner: Node | GraphModule) -> dict[str, str]:
    """The entry to add to the serialized metadata of ``owner``, if it needs one."""
    from .serialize import SerializeError

    root = owner.graph.owning_module
    implied = list(_implied(owner, root))
    own = owner.meta.get("custom")
    if own and json.loads(json.dumps(own, skipkeys=True)) != own:
        implied.append(("self", owner))
    tags = {}
    for position, item in implied:
        if not has_tag(item.meta):
            continue
        try:
            tags[position] = _encode(item.meta["custom"])
        except (TypeError, RecursionError) as error:
            name = f"node {item.name}" if isinstance(item, Node) else "graph"
            if item is owner:
                raise SerializeError(
                    f"Failed to serialize custom metadata for {name} with error {error}"
                ) from error
            log.warning("The custom metadata of %s is not saved: %s", name, error)
    # An empty entry says that the implied nodes do not inherit the owner's tag.
    return {KEY: json.dumps(tags)} if tags or (own and implied) else {}


def restore_tags(
    owner: Node | GraphModule, metadata: dict[str, str], root: torch.nn.Module
) -> None:
    """``root`` is the module that holds the subgraphs which ``owner`` refers to."""
    if KEY not in metadata:
        return
    tags = json.loads(metadata[KEY])
    for position, item in _implied(owner, root):
        item.meta.pop("custom", None)
        if position in tags:
            item.meta["custom"] = _decode(tags[position])
    if "self" in tags:
        owner.meta["custom"] = _decode(tags["self"])
