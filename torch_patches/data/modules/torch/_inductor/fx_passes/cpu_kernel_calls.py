"""
Puts calls of ../cpu_kernels.py into a graph.

A new node gets its example value here, with the sizes and strides of the node that
it replaces. So no value further on changes, and FakeTensorUpdater has nothing to do.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.utils import detect_fake_mode
from torch.fx import map_arg, Node
from torch.fx.experimental.symbolic_shapes import (
    free_unbacked_symbols,
    statically_known_true,
)
from torch.utils._pytree import tree_leaves

from ..cpu_kernels import cpu_attention, cpu_matmul
from ..pattern_matcher import get_arg_value
from .activation_patterns import data_users, find_activation


aten = torch.ops.aten

MATMULS = (aten.addmm.default, aten.bmm.default, aten.mm.default)


def value_of(node: Any) -> Any:
    return node.meta.get("val")


def is_plain(arg: object, dtype: torch.dtype = torch.float32) -> bool:
    value = value_of(arg) if isinstance(arg, Node) else None
    return (
        isinstance(value, torch.Tensor)
        and value.dtype is dtype
        and value.layout is torch.strided
        and not value.is_neg()
        and not free_unbacked_symbols(value)
        and not statically_known_true(value.numel() == 0)
    )


def uses_first_result_only(node: Node) -> bool:
    """The other results of a bag, a pooling or an attention are for backward."""
    return all(user.args[1:] == (0,) for user in node.users)


def insert_call(
    before: Node, target: Callable[..., Any], *args: Any, **kwargs: Any
) -> Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, args, kwargs)
    for key in ("custom", "from_node", "nn_module_stack", "stack_trace"):
        if key in before.meta:
            node.meta[key] = before.meta[key]
    with detect_fake_mode(tree_leaves(value_of(before))), torch.no_grad():
        node.meta["val"] = target(*map_arg(args, value_of), **kwargs)
    return node


def replace(old: Node, new: Node) -> None:
    # Views further on share the storage of the old value.
    new.meta["val"] = value_of(old)
    old.replace_all_uses_with(new)
    old.graph.erase_node(old)


def replace_chain(chain: list[Node], new: Node) -> None:
    """Of all but the last, the rest of the graph reads at most a size."""
    replace(chain[-1], new)
    for node in reversed(chain[:-1]):
        node.replace_all_uses_with(new)
        node.graph.erase_node(node)


def replace_first_result(old: Node, new: Node) -> None:
    for user in list(old.users):
        replace(user, new)
    old.graph.erase_node(old)


def is_plain_matmul(node: Node) -> bool:
    return (
        node.target in MATMULS
        and not node.kwargs
        and all(map(is_plain, (node, *node.args)))
    )


def call_matmul(node: Node) -> Node:
    *bias, left, right = node.args
    new = insert_call(node, cpu_matmul, [left], [right], bias, "identity")
    replace(node, new)
    return new


def is_plain_attention(node: Node) -> bool:
    if node.target is not aten._scaled_dot_product_flash_attention_for_cpu.default:
        return False
    if get_arg_value(node, 3, "dropout_p") or not uses_first_result_only(node):
        return False
    operands = (*node.args[:3], node.kwargs.get("attn_mask"))
    if not all(map(is_plain, filter(None, operands))):
        return False
    query, key, value = (value_of(x).shape for x in operands[:3])
    return (
        isinstance(query[3], int)
        and isinstance(node.kwargs.get("scale"), float | None)
        and statically_known_true(key[2] > 0)
        and statically_known_true(query[1] % key[1] == 0)
        and statically_known_true(query[0] == key[0])
        and all(statically_known_true(a == b) for a, b in zip(key, value))
    )


def call_attention(node: Node) -> None:
    scale = node.kwargs.get("scale")
    if scale is None:
        scale = value_of(node.args[0]).shape[-1] ** -0.5
    is_causal = bool(get_arg_value(node, 4, "is_causal"))
    args = (*node.args[:3], node.kwargs.get("attn_mask"), is_causal, scale)
    replace_first_result(node, insert_call(node, cpu_attention, *args))


def absorb_activation(kernel: Node) -> None:
    """Has `kernel`, whose last argument names one, apply the activation after it."""
    node = kernel
    while [user.target for user in data_users(node)] == [aten.reshape.default]:
        (node,) = data_users(node)
    if kernel.args[-1] == "identity" and (found := find_activation(node)):
        name, nodes = found
        kernel.update_arg(len(kernel.args) - 1, name)
        replace_chain(nodes, node)
