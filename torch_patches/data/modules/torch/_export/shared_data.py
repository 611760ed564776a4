"""
Refuse a write that ``tensor.data = value`` would have to carry between the two.

In eager they share memory from then on. The graph computes the tensor from the value,
to keep its old gradient, so there each has memory of its own.
"""

from typing import Any

import torch
import torch.utils._pytree as pytree
from torch import Tensor
from torch._subclasses._tensor_writes import written_nodes
from torch._subclasses._written_memory import storage_of
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import get_proxy_slot


__all__ = ["assign_data", "refuse_writes_to_shared_data"]

# In a node's meta: the storage that its tensor has in eager, and not in the graph.
_EAGER_STORAGE = "storage_in_eager"


def assign_data(mode: Any, tensor: Tensor, value: Tensor) -> None:
    def node_of(t: Tensor) -> Node | None:
        slot = get_proxy_slot(t, mode.tracer, None)
        return slot.proxy.node if slot else None

    before = node_of(tensor)
    mode.data_assignments.assign(tensor, value)
    if (node := node_of(tensor)) not in (None, before):
        if _storage(node) is not storage_of(tensor):
            node.meta[_EAGER_STORAGE] = storage_of(tensor)


def _storage(node: Node) -> torch.UntypedStorage | None:
    tensors = filter(torch.is_tensor, pytree.tree_iter(node.meta.get("val")))
    return next(map(storage_of, tensors), None)


def refuse_writes_to_shared_data(gm: GraphModule) -> None:
    if not any(_EAGER_STORAGE in node.meta for node in gm.graph.nodes):
        return
    # A node's storage in eager, and the node that allocates its copy in the graph.
    storages: dict[Node, object] = {}
    owners: dict[Node, Node] = {}
    copies: dict[object, set[Node]] = {}
    stale: set[Node] = set()
    is_read = False
    for node in gm.graph.nodes:
        is_read |= any(owners[operand] in stale for operand in node.all_input_nodes)
        storage = storages[node] = node.meta.get(_EAGER_STORAGE, _storage(node))
        sources = [n for n in node.all_input_nodes if storages[n] is storage]
        is_own = node.meta.pop(_EAGER_STORAGE, None) is not None or not sources
        owners[node] = node if is_own or storage is None else owners[sources[0]]
        copies.setdefault(storage, set()).add(owners[node])
        for operand in written_nodes(node, values_only=True):
            if storages[operand] is not None:
                others = copies[storages[operand]] - {owners[operand]}
                # Inputs that share memory do so in the graph too.
                is_input = owners[operand].op == "placeholder"
                stale |= {n for n in others if not (is_input and n.op == "placeholder")}
    if is_read or any(owner.op == "placeholder" for owner in stale):
        raise RuntimeError(
            "Cannot export a write to one of two tensors that share memory after "
            "`tensor.data = value`: the program keeps them apart, so the other would "
            "not show it. Assign value.clone(), or write before the assignment."
        )
