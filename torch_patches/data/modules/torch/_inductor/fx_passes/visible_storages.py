"""Keep a pass from joining two storages that the caller of a graph can tell apart."""

import torch
from torch.fx import Graph, Node
from torch.utils._ordered_set import OrderedSet

from ..fx_utils import get_node_storage


class VisibleStorages:
    """The storages of a graph's inputs, state and outputs, and of what it writes back.

    They are read up front, because a replacement may overwrite a node's value.
    """

    def __init__(self, graph: Graph) -> None:
        self._storage = {node: get_node_storage(node) for node in graph.nodes}
        self._joined: dict[int | None, int | None] = {}
        nodes = [*graph.find_nodes(op="placeholder")]
        for node in graph.nodes:
            if node.op == "get_attr":
                nodes.append(node)
            elif node.op == "output" or node.target is torch.ops.aten.copy_.default:
                nodes += node.all_input_nodes
        self._visible = OrderedSet(self._storage[node] for node in nodes)
        self._visible.discard(None)

    def _find(self, node: Node) -> int | None:
        storage = self._storage.get(node)
        while storage in self._joined:
            storage = self._joined[storage]
        return storage

    def try_join(self, node: Node, replacement: Node) -> bool:
        """Note that `replacement` stands in for `node`, unless that could be seen."""
        old, new = self._find(node), self._find(replacement)
        if old is None or new is None or old == new:
            return True
        if old in self._visible:
            if new in self._visible:
                return False
            self._visible.add(new)
        self._joined[old] = new
        return True
