"""Hands the small matmuls, embedding bags and cats of a CPU model to ../cpu_kernels.py."""

import math
import operator
import sys

import torch
from torch._dynamo.utils import counters
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

from .. import config, small_op_tuning as tuning
from ..cpu_kernels import cpu_cat, cpu_lookup, cpu_matmul
from ..cpu_vec_isa import pick_vec_isa, VecAVX2, VecAVX512
from ..pattern_matcher import get_arg_value
from ..virtualized import V
from .cpu_kernel_calls import (
    absorb_activation,
    call_attention,
    call_matmul,
    insert_call,
    is_plain,
    is_plain_attention,
    is_plain_matmul,
    replace,
    replace_first_result,
    uses_first_result_only,
    value_of,
)


aten = torch.ops.aten

BAGS = (aten._embedding_bag.default, aten._embedding_bag_forward_only.default)


def _are_on_cpu(values: object) -> bool:
    return all(x.is_cpu for x in tree_leaves(values) if isinstance(x, torch.Tensor))


def settings_allow_kernels() -> bool:
    """Whether this becomes C++ for an x86 CPU, and no setting asks for other kernels."""
    return (
        V.aot_compilation
        and config.pattern_matcher
        and config.cpu_small_kernels
        and _are_on_cpu(V.real_inputs)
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


def can_use_small_kernels(graph: Graph) -> bool:
    return settings_allow_kernels() and _are_on_cpu([*map(value_of, graph.nodes)])


def is_small_matmul(node: Node) -> bool:
    if not is_plain_matmul(node):
        return False
    left, right = map(value_of, node.args[-2:])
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
    """The operands and options of cpu_lookup, if it can stand in for `node`."""
    if node.target is aten.embedding.default:
        operands, options = [*node.args[:2], None, None], (False, -1, False)
    elif node.target in BAGS:
        mode = get_arg_value(node, 4, "mode") or 0
        padding = get_arg_value(node, 8, "padding_idx")
        operands = [*node.args[:3], get_arg_value(node, 6, "per_sample_weights")]
        ends_in_offset = bool(get_arg_value(node, 7, "include_last_offset"))
        options = (mode == 1, -1 if padding is None else padding, ends_in_offset)
        if mode == 2 or not uses_first_result_only(node):  # 2 is the maximum
            return None
        if ends_in_offset and options[:2] != (False, -1):
            return None  # here ATen gives the last bag all indices that are left
        size = value_of(operands[1]).numel() * value_of(operands[0]).shape[-1]
        if not statically_known_true(size <= tuning.MAX_BAG_NUMEL):
            return None
    else:
        return None
    dtypes = (torch.float32, torch.int64, torch.int64, torch.float32)
    if not all(x is None or is_plain(x, dtype) for x, dtype in zip(operands, dtypes)):
        return None
    return operands, options  # type: ignore[return-value]


def _rewrite_bag(bag: Node) -> bool:
    args = lookup_args(bag)
    if args is None or any(x and value_of(x).ndim != 1 for x in args[0][1:]):
        return False
    operands, options = args
    lists = [[x] if x else [] for x in operands]
    replace_first_result(bag, insert_call(bag, cpu_lookup, *lists, *options))
    return True


def _is_small_attention(node: Node) -> bool:
    if not is_plain_attention(node):
        return False
    query, key = map(value_of, node.args[:2])
    sizes = (*query.shape[-2:], key.shape[-2])
    return all(statically_known_true(n <= tuning.MAX_ATTENTION) for n in sizes) and (
        statically_known_true(query.shape[-2] >= tuning.MIN_QUERIES)
        or statically_known_true(key.numel() <= tuning.MAX_KEY_NUMEL_FOR_FEW_QUERIES)
    )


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
    if not all(map(is_plain, (cat, *inputs))):
        return False
    shape = list(value_of(cat).shape)
    if (
        not all(isinstance(size, int) for size in shape)
        or not value_of(cat).is_contiguous()
    ):
        return False
    rows = math.prod(shape[:dim])
    if (
        sum(map(_is_copied, inputs)) < max(tuning.MIN_CAT_INPUTS, len(inputs) / 2)
        or rows > tuning.MAX_CAT_ROWS
        or any(value_of(x).numel() > tuning.MAX_CAT_INPUT_NUMEL for x in inputs)
    ):
        return False
    # Another reshape would be a copy of its own.
    if not all(
        value_of(x).ndim == 2 == dim % 2 + 1 or value_of(x).is_contiguous()
        for x in inputs
    ):
        return False
    matrices = [
        x
        if value_of(x).ndim == 1
        else insert_call(cat, aten.reshape.default, x, [rows, -1])
        for x in inputs
    ]
    joined = insert_call(cat, cpu_cat, matrices)
    replace(cat, insert_call(cat, aten.reshape.default, joined, shape))
    return True


def use_small_kernels(graph: Graph) -> None:
    if not can_use_small_kernels(graph):
        return
    for node in graph.nodes:
        if "should_fallback" in node.meta:
            continue
        if is_small_matmul(node):
            call_matmul(node)
            counters["inductor"]["cpu_small_matmul"] += 1
        elif node.target in BAGS and _rewrite_bag(node):
            counters["inductor"]["cpu_small_lookup"] += 1
        elif _is_small_attention(node):
            call_attention(node)
            counters["inductor"]["cpu_small_attention"] += 1
        elif node.target is aten.cat.default and _rewrite_cat(node):
            counters["inductor"]["cpu_small_cat"] += 1
    for node in graph.find_nodes(op="call_function", target=cpu_matmul):
        absorb_activation(node)
