"""Which ops can be batched, and what makes two of them alike."""

import operator
from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate

from ..pattern_matcher import get_arg_value
from .cpu_kernel_calls import MATMULS
from .split_cat_pieces import (
    is_low_precision,
    is_plain_tensor,
    is_vector_product,
    size_key,
    val,
)
from .split_cat_simplify import Lanes
from .use_small_kernels import BAGS


aten = torch.ops.aten

# Each takes (self, dim, ...).
REDUCTIONS = (
    aten.amax.default,
    aten.amin.default,
    aten.any.dim,
    aten.mean.dim,
    aten.sum.dim_IntList,
    aten.var.correction,
    aten.var_mean.correction,
)
LOOKUPS = (aten.embedding.default, *BAGS)
# Each with the position and the name of its mask.
ATTENTIONS = {
    aten._scaled_dot_product_efficient_attention.default: (3, "attn_bias"),
    aten._scaled_dot_product_flash_attention.default: (99, ""),
    aten._scaled_dot_product_flash_attention_for_cpu.default: (99, "attn_mask"),
}
# The ops that have a call or a buffer of their own, and so gain from batching.
HEAVY = (*MATMULS, *REDUCTIONS, *LOOKUPS, *ATTENTIONS)
RESHAPES = (
    aten.expand.default,
    aten.permute.default,
    aten.reshape.default,
    aten.squeeze.dim,
    aten.unsqueeze.default,
)
SPLITS = (aten.split.Tensor, aten.split_with_sizes.default)
VIEWS = (*RESHAPES, *SPLITS, aten.select.int, aten.slice.Tensor)
_CONSTRUCTORS = (
    aten.full.default,
    aten.scalar_tensor.default,
    torch.ops.prims.iota.default,
)
_TUPLES = (aten.var_mean.correction, *SPLITS, *BAGS, *ATTENTIONS)


def is_pointwise(node: Node) -> bool:
    op = node.target
    if op in (aten.clone.default, torch.ops.prims.convert_element_type.default):
        return True
    return (
        isinstance(op, torch._ops.OpOverload)
        and op.namespace in ("aten", "prims")
        and torch.Tag.pointwise in op.tags
        and torch.Tag.nondeterministic_seeded not in op.tags
        and not op._schema.is_mutable
    )


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        node = node.all_input_nodes[0]
    return node.target in VIEWS or node.target is aten.unbind.int


def base_of(node: Node) -> Node:
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def tensor_of(node: Node) -> torch.Tensor:
    """The value of `node`, or the first of its results."""
    return val(node)[0] if node.target in _TUPLES else val(node)


def is_operand(arg: object) -> bool:
    return isinstance(arg, Node) and isinstance(val(arg), torch.Tensor | tuple | list)


def arguments(lanes: Lanes) -> list[Lanes]:
    """The lanes of each tensor argument, in order."""
    rows = (filter(is_operand, (*n.args, *n.kwargs.values())) for n in lanes)
    return list(zip(*rows))  # type: ignore[arg-type]


def operands(lanes: Lanes) -> list[Lanes]:
    """The arguments that are batched, which a table never is."""
    return arguments(lanes)[lanes[0].target in LOOKUPS :]


def call_key(node: Node) -> Hashable:
    """Equal for calls that differ only in their tensor arguments."""

    def describe(arg: Any) -> str:
        if not isinstance(arg, Node):
            return repr(arg)  # unlike ==, tells 1 from 1.0 and 0.0 from -0.0
        symbolic = isinstance(val(arg), torch.SymInt)
        return "tensor" if is_operand(arg) else str(val(arg) if symbolic else id(arg))

    return node.target, str(map_aggregate((node.args, node.kwargs), describe))


def type_key(node: Node, dim: int | None) -> Hashable:
    """Equal for tensors that can be joined along `dim`, or stacked."""
    if not (is_plain_tensor(node) or (node.target in _TUPLES and val(node))):
        return node
    value = tensor_of(node)
    sizes = list(size_key(value.shape))
    if dim is not None and value.ndim >= -dim:
        sizes[dim] = None
    return tuple(sizes), value.dtype, value.device


def is_shared(lanes: Lanes) -> bool:
    """Whether the lanes are one value, though each may have its own views of it."""

    def identity(node: Node) -> Hashable:
        views = []
        while is_view(node):
            views.append(call_key(node))
            node = node.all_input_nodes[0]
        is_constant = node.op == "get_attr" or node.target in _CONSTRUCTORS
        return call_key(node) if is_constant else node, *views

    first = identity(lanes[0])
    return all(node is lanes[0] or identity(node) == first for node in lanes)


def has_own_tables(lanes: Lanes) -> bool:
    """Whether `lanes` are lookups that only cpu_lookup can run at once."""
    target = lanes[0].target
    return target in BAGS or (target in LOOKUPS and not is_shared(arguments(lanes)[0]))


def _is_plain_attention(node: Node) -> bool:
    schema = node.target._schema  # type: ignore[union-attr]
    position = [argument.name for argument in schema.arguments].index("dropout_p")
    return (
        not get_arg_value(node, position, "dropout_p")
        and get_arg_value(node, *ATTENTIONS[node.target]) is None
        and all(user.args[1:] == (0,) for user in node.users)
    )


def has_rule(node: Node, dim: int | None) -> bool:
    """Whether sibling_batcher.py can run `node` for all lanes."""
    if any(val(n) is None for n in (node, *node.all_input_nodes)):
        return False
    if "should_fallback" in node.meta:
        return False
    if is_pointwise(node):
        tensors = [node, *filter(is_operand, node.all_input_nodes)]
        return all(map(is_plain_tensor, tensors))
    if dim is not None:
        return False
    if node.target is operator.getitem:
        return node.all_input_nodes[0].target in _TUPLES
    if node.target not in (*HEAVY, *VIEWS) or len(node.args) < 2:
        return False
    if not all(map(is_plain_tensor, filter(is_operand, node.all_input_nodes))):
        return False
    if node.target in ATTENTIONS:
        return _is_plain_attention(node)
    if node.target in LOOKUPS:
        return True
    has_dims = val(node.all_input_nodes[0]).ndim > 0
    if node.target in REDUCTIONS:
        return has_dims and node.args[1] not in (None, [], ())
    if node.target in MATMULS and not val(node).is_floating_point():
        return False  # as a sum, it would be promoted to int64
    if node.target in MATMULS and is_low_precision(node) and is_vector_product(node):
        return False  # as a sum, it would not be rounded
    if "unbacked_bindings" in node.meta:
        return False
    return not node.kwargs and (has_dims or node.target is not aten.squeeze.dim)
