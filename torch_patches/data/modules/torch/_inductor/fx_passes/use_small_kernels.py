"""Hands the small matmuls, embedding bags and cats of a CPU model to ../small_kernels.py."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.utils import counters, detect_fake_mode
from torch.fx import Graph, map_arg, Node
from torch.fx.experimental.symbolic_shapes import (
    free_unbacked_symbols,
    statically_known_true,
    sym_eq,
)
from torch.utils._pytree import tree_leaves

from .. import config, small_op_tuning as tuning
from ..cpu_vec_isa import pick_vec_isa, VecAVX2, VecAVX512
from ..pattern_matcher import get_arg_value
from ..small_kernels import small_attention, small_cat, small_lookup, small_matmul
from ..virtualized import V
from .lowering_patterns import has_lowering_pattern


aten = torch.ops.aten

MATMULS = (aten.addmm.default, aten.bmm.default, aten.mm.default)
BAGS = (aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
_ATTENTION = aten._scaled_dot_product_flash_attention_for_cpu.default


def _val(node: Any) -> Any:
    return node.meta.get("val")


def can_use_small_kernels(graph: Graph) -> bool:
    """Whether `graph` becomes C++ for an x86 CPU, and no setting asks for other kernels."""
    if not (V.aot_compilation and config.pattern_matcher and config.cpu_small_kernels):
        return False
    values = tree_leaves([V.real_inputs, *map(_val, graph.nodes)])
    return (
        all(value.is_cpu for value in values if isinstance(value, torch.Tensor))
        and not has_lowering_pattern(graph)
        and sys.platform == "linux"
        and config.cpu_backend == "cpp"
        and not config.aot_inductor.allow_stack_allocation
        and not config.aot_inductor.cross_target_platform
        and config.aot_inductor.link_libtorch
        and not (config.max_autotune or config.max_autotune_gemm)
        and not (config.fx_wrapper or config.fallback_by_default)
        and not config.cpp.enable_kernel_profile
        and isinstance(pick_vec_isa(), (VecAVX2, VecAVX512))
    )


def _is_plain(arg: object, dtype: torch.dtype = torch.float32) -> bool:
    value = _val(arg) if isinstance(arg, Node) else None
    return (
        isinstance(value, torch.Tensor)
        and value.dtype is dtype
        and value.layout is torch.strided
        and not value.is_neg()
        and not free_unbacked_symbols(value)
        and not statically_known_true(value.numel() == 0)
    )


def _uses_first_result_only(node: Node) -> bool:
    """The other results of a bag or an attention are for backward."""
    return all(user.args[1:] == (0,) for user in node.users)


def is_small_matmul(node: Node) -> bool:
    if node.target not in MATMULS or node.kwargs:
        return False
    if not all(map(_is_plain, (node, *node.args))):
        return False
    left, right = map(_val, node.args[-2:])
    rows, (depth, columns) = left.shape[-2], right.shape[-2:]
    if left.ndim == 3 and not (
        statically_known_true(rows * depth * columns >= tuning.MIN_BMM_MULTIPLIES)
        or statically_known_true(left.shape[0] <= tuning.MAX_BATCH_OF_SMALLER_BMMS)
    ):
        return False
    if left.ndim == 3 and not statically_known_true((rows > 1) & (columns > 1)):
        return False  # it is lowered to a sum, which fuses with its inputs
    if left.ndim == 3 and statically_known_true(
        (rows <= tuning.THIN_BMM_ROWS)
        & (columns < tuning.THIN_BMM_COLUMNS)
        & (depth > tuning.THIN_BMM_DEPTH)
        & (right.stride(-2) > 1)
    ):
        return False  # two long sums, each step of which waits for the last
    if not statically_known_true(depth <= tuning.MAX_WEIGHT_SIDE):
        return False
    if not statically_known_true(columns <= tuning.MAX_WEIGHT_SIDE):
        return False
    least, most = 1, tuning.MAX_WEIGHT_NUMEL_FOR_SOME_ROWS
    if not statically_known_true(rows <= tuning.SOME_ROWS):
        if not statically_known_true(left.stride(-1) == 1):
            return False  # each element would come from another cache line
        least, most = tuning.MIN_WEIGHT_NUMEL, tuning.MAX_WEIGHT_NUMEL
    elif statically_known_true((rows <= tuning.FEW_ROWS) & (right.stride(-2) == 1)):
        most = tuning.MAX_LINEAR_NUMEL_FOR_FEW_ROWS
    size = depth * columns
    return statically_known_true(size >= least) and statically_known_true(size <= most)


def lookup_args(node: Node) -> tuple[list[Node | None], tuple[bool, int, bool]] | None:
    """The operands and options of small_lookup, if it can stand in for `node`."""
    if node.target is aten.embedding.default:
        operands, options = [*node.args[:2], None, None], (False, -1, False)
    elif node.target in BAGS:
        mode = get_arg_value(node, 4, "mode") or 0
        padding = get_arg_value(node, 8, "padding_idx")
        operands = [*node.args[:3], get_arg_value(node, 6, "per_sample_weights")]
        ends_in_offset = bool(get_arg_value(node, 7, "include_last_offset"))
        options = (mode == 1, -1 if padding is None else padding, ends_in_offset)
        if mode == 2 or not _uses_first_result_only(node):  # 2 is the maximum
            return None
        if ends_in_offset and options[:2] != (False, -1):
            return None  # here ATen gives the last bag all indices that are left
        size = _val(operands[1]).numel() * _val(operands[0]).shape[-1]
        if not statically_known_true(size <= tuning.MAX_BAG_NUMEL):
            return None
    else:
        return None
    dtypes = (torch.float32, torch.int64, torch.int64, torch.float32)
    if not all(x is None or _is_plain(x, dtype) for x, dtype in zip(operands, dtypes)):
        return None
    return operands, options  # type: ignore[return-value]


def _call(before: Node, target: Callable[..., Any], *args: Any) -> Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, args)
    for key in ("custom", "from_node", "nn_module_stack", "stack_trace"):
        if key in before.meta:
            node.meta[key] = before.meta[key]
    with detect_fake_mode(tree_leaves(_val(before))), torch.no_grad():
        node.meta["val"] = target(*map_arg(args, _val))
    return node


def _replace(old: Node, new: Node) -> None:
    old.replace_all_uses_with(new)
    old.graph.erase_node(old)


def _replace_first_result(old: Node, new: Node) -> None:
    for user in list(old.users):
        _replace(user, new)
    old.graph.erase_node(old)


def _absorb_relu(matmul: Node) -> None:
    node = matmul
    while len(node.users) == 1:
        (user,) = node.users
        if user.target is aten.relu.default:
            matmul.update_arg(3, True)
            return _replace(user, node)
        if user.target is not aten.reshape.default:
            return
        node = user


def _rewrite_bag(bag: Node) -> bool:
    args = lookup_args(bag)
    if args is None or any(x and _val(x).ndim != 1 for x in args[0][1:]):
        return False
    operands, options = args
    lists = [[x] if x else [] for x in operands]
    _replace_first_result(bag, _call(bag, small_lookup, *lists, *options))
    return True


def _rewrite_attention(node: Node) -> bool:
    query, key, value = node.args[:3]
    mask: Any = node.kwargs.get("attn_mask")
    if get_arg_value(node, 3, "dropout_p") or not _uses_first_result_only(node):
        return False
    if not all(map(_is_plain, filter(None, (query, key, value, mask)))):
        return False
    *heads, queries, width = _val(query).shape
    *key_heads, keys, _ = _val(key).shape
    scale = node.kwargs.get("scale")
    if not (
        isinstance(width, int)
        and isinstance(scale, float | None)
        and statically_known_true(sym_eq(heads, key_heads))
        and statically_known_true(keys > 0)
        and (
            statically_known_true(queries >= tuning.MIN_QUERIES)
            or statically_known_true(
                _val(key).numel() <= tuning.MAX_KEY_NUMEL_FOR_FEW_QUERIES
            )
        )
        and all(
            statically_known_true(n <= tuning.MAX_ATTENTION)
            for n in (queries, keys, width)
        )
    ):
        return False
    is_causal = bool(get_arg_value(node, 4, "is_causal"))
    scale = width**-0.5 if scale is None else scale
    new = _call(node, small_attention, query, key, value, mask, is_causal, scale)
    _replace_first_result(node, new)
    return True


def _is_copied(node: Node) -> bool:
    """Whether a cat has to copy `node`, rather than have it computed into place."""
    target = node.target
    return (
        node.op != "call_function"
        or target is operator.getitem
        or (isinstance(target, torch._ops.OpOverload) and target.is_view)
    )


def _rewrite_cat(cat: Node) -> bool:
    inputs, dim = get_arg_value(cat, 0, "tensors"), get_arg_value(cat, 1, "dim") or 0
    if not all(map(_is_plain, (cat, *inputs))):
        return False
    shape = list(_val(cat).shape)
    if (
        not all(isinstance(size, int) for size in shape)
        or not _val(cat).is_contiguous()
    ):
        return False
    rows = math.prod(shape[:dim])
    if (
        sum(map(_is_copied, inputs)) < max(tuning.MIN_CAT_INPUTS, len(inputs) / 2)
        or rows > tuning.MAX_CAT_ROWS
        or any(_val(x).numel() > tuning.MAX_CAT_INPUT_NUMEL for x in inputs)
    ):
        return False
    # Another reshape would be a copy of its own.
    if not all(
        _val(x).ndim == 2 == dim % 2 + 1 or _val(x).is_contiguous() for x in inputs
    ):
        return False
    matrices = [
        x if _val(x).ndim == 1 else _call(cat, aten.reshape.default, x, [rows, -1])
        for x in inputs
    ]
    joined = _call(cat, small_cat, matrices)
    _replace(cat, _call(cat, aten.reshape.default, joined, shape))
    return True


def use_small_kernels(graph: Graph) -> None:
    if not can_use_small_kernels(graph):
        return
    for node in graph.nodes:
        if "should_fallback" in node.meta:
            continue
        if is_small_matmul(node):
            *bias, left, right = node.args
            _replace(node, _call(node, small_matmul, [left], [right], bias, False))
            counters["inductor"]["cpu_small_matmul"] += 1
        elif node.target in BAGS and _rewrite_bag(node):
            counters["inductor"]["cpu_small_lookup"] += 1
        elif node.target is _ATTENTION and _rewrite_attention(node):
            counters["inductor"]["cpu_small_attention"] += 1
        elif node.target is aten.cat.default and _rewrite_cat(node):
            counters["inductor"]["cpu_small_cat"] += 1
    for node in graph.find_nodes(op="call_function", target=small_matmul):
        _absorb_relu(node)
