"""
Feeds the inputs of a cat straight to the matmul or reduction that is its only user.

    cat([a, b], 1) @ w      ->  a @ w[:k] + b @ w[k:]
    cat([a, b], 0) @ w      ->  cat([a @ w, b @ w], 0)
    cat([a, b], 1).sum(1)   ->  a.sum(1) + b.sum(1)

Only on CPU, where the loops over the parts cost no launches, and only in float32
and float64: a narrower dtype would be rounded at other places than in eager.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch._dynamo.utils import counters
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import (
    free_unbacked_symbols,
    statically_known_true,
)

from .. import config, small_op_tuning as tuning
from ..pattern_matcher import (
    compute_mutation_region_ids,
    get_arg_value,
    get_mutation_region_id,
)
from .split_cat_pieces import (
    cat_args,
    Emitter,
    is_contiguous,
    PieceFinder,
    replace_and_erase,
    size_key,
    val,
)
from .split_cat_simplify import can_rewrite


aten = torch.ops.aten

_MATMULS = (aten.addmm.default, aten.bmm.default, aten.mm.default)
# Each reduction, with the op that combines its partial results.
_REDUCTIONS = {
    aten.amax.default: aten.maximum.default,
    aten.amin.default: aten.minimum.default,
    aten.mean.dim: aten.add.Tensor,
    aten.sum.dim_IntList: aten.add.Tensor,
}


class _Joined(NamedTuple):
    """`node` is `inputs`, each reshaped to its width, joined along `dim`."""

    node: Node
    inputs: list[Node]
    dim: int
    widths: list[int]
    reshape: Node | None = None

    def parts(self, emit: Emitter) -> list[Node]:
        if self.reshape is None:
            return self.inputs
        sizes: Any = self.reshape.args[1]
        before, after = sizes[: self.dim], sizes[self.dim + 1 :]
        return [
            emit.reshape(node, [*before, width, *after])
            for node, width in zip(self.inputs, self.widths)
        ]

    def bounds(self) -> Iterator[tuple[int, int]]:
        return itertools.pairwise([0, *itertools.accumulate(self.widths)])


def _only_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _follow_reshapes(node: Node) -> tuple[Node, Node | None]:
    """The end of the views that only regroup `node`, and the last reshape of them."""
    reshape = None
    while (user := _only_user(node)) is not None and val(user) is not None:
        keeps_shape = user.target is aten.expand.default and (
            size_key(val(user).shape) == size_key(val(node).shape)
        )
        if user.target is aten.reshape.default:
            reshape = user
        elif not keeps_shape:  # matmul expands even if nothing broadcasts
            break
        node = user
    return node, reshape


def _read_joined(cat: Node) -> _Joined | None:
    """Describe `cat`, or the reshapes after it if they keep the inputs apart."""
    if (args := cat_args(cat)) is None or free_unbacked_symbols(val(cat).shape):
        return None
    if not val(cat).is_cpu or val(cat).dtype not in (torch.float32, torch.float64):
        return None
    inputs, dim = args
    widths = [val(node).shape[dim] for node in inputs]
    if not 1 < len(inputs) <= tuning.MAX_BYPASSED_PARTS:
        return None
    if not all(isinstance(w, int) for w in widths):
        return None
    if any(val(node).dtype != val(cat).dtype for node in inputs):
        return None
    end, reshape = _follow_reshapes(cat)
    if reshape is None:
        return _Joined(end, inputs, dim, widths)

    outer, shape = math.prod(val(cat).shape[:dim]), val(end).shape
    for new_dim, size in enumerate(shape):
        if isinstance(size, int) and statically_known_true(
            math.prod(shape[:new_dim]) == outer
        ):
            if all(width * size % sum(widths) == 0 for width in widths):
                scaled = [width * size // sum(widths) for width in widths]
                return _Joined(end, inputs, new_dim, scaled, reshape)
    return None


def _reduce_parts(joined: _Joined, user: Node) -> Node | None:
    dims = get_arg_value(user, 1, "dim")
    keepdim = bool(get_arg_value(user, 2, "keepdim"))
    if not dims or user.kwargs.get("dtype") is not None:
        return None
    emit, shape = Emitter(user), val(joined.node).shape
    dims = [dim % len(shape) for dim in dims]
    if joined.dim not in dims:
        dropped = 0 if keepdim else sum(dim < joined.dim for dim in dims)
        results = [emit.call(user.target, p, dims, keepdim) for p in joined.parts(emit)]
        return emit.cat_like(results, joined.dim - dropped, user)

    is_mean, count = user.target is aten.mean.dim, math.prod(shape[d] for d in dims)
    if is_mean and not isinstance(count, int):
        return None
    op = aten.sum.dim_IntList if is_mean else user.target
    total = functools.reduce(
        functools.partial(emit.call, _REDUCTIONS[user.target]),
        (emit.call(op, part, dims, keepdim) for part in joined.parts(emit)),
    )
    return emit.call(aten.div.Tensor, total, count) if is_mean else total


def _multiply_parts(
    joined: _Joined, user: Node, copied: int | torch.SymInt
) -> Node | None:
    args: Any = user.args
    *bias, left, right = args
    if user.kwargs or args.count(joined.node) != 1 or joined.node in bias:
        return None
    is_left, rank = joined.node is left, val(user).ndim
    other = right if is_left else left
    inner, free = (rank - 1, rank - 2) if is_left else (rank - 2, rank - 1)
    emit, count = Emitter(user), len(joined.inputs)

    is_vector = statically_known_true(val(other).shape[inner] == 1)
    if user.target is aten.bmm.default and joined.dim == free and is_vector:
        # A batch of dot products is a reduction, which needs no call for each part.
        vector = emit.movedim(other, free, inner)
        results = []
        for part in joined.parts(emit):
            terms = emit.call(aten.mul.Tensor, part, vector)
            results.append(emit.call(aten.sum.dim_IntList, terms, [inner], True))
        return emit.cat_like(results, free, user)

    def multiply(addend: list[Node], part: Node, factor: Node) -> Node:
        factors = (part, factor) if is_left else (factor, part)
        plain, fused = (aten.mm, aten.addmm) if rank == 2 else (aten.bmm, aten.baddbmm)
        return emit.call((fused if addend else plain).default, *addend, *factors)

    # Each further part costs a call, and a pass over the result or the other factor.
    reread = val(user if joined.dim == inner else other).numel()
    for cost in (tuning.MIN_BYPASSED_NUMEL, 2 * reread):
        if not statically_known_true(copied >= (count - 1) * cost):
            return None
    if joined.dim == inner:
        for part, (start, stop) in zip(joined.parts(emit), joined.bounds()):
            bias = [multiply(bias, part, emit.slice(other, free, start, stop))]
        return bias[0]
    if joined.dim != free or not statically_known_true(2 * val(user).numel() <= copied):
        return None
    if bias and not (is_left and val(bias[0]).ndim == 1):
        return None
    results = [multiply(bias, part, other) for part in joined.parts(emit)]
    return emit.cat_like(results, free, user)


def _copied_numel(inputs: list[Node]) -> int | torch.SymInt:
    """How much the cat copies; inputs that are computed are written in place."""

    def is_stored(node: Node) -> bool:
        while node.target in (aten.permute.default, aten.reshape.default):
            node = node.all_input_nodes[0]
        if node.op == "get_attr" and config.aot_inductor.use_runtime_constant_folding:
            return False  # a cat of constants is copied only once
        return node.op != "call_function" or PieceFinder()(node) is not None

    return sum(val(node).numel() for node in inputs if is_stored(node))


def bypass_cats(graph: Graph) -> None:
    if not can_rewrite(graph):
        return
    compute_mutation_region_ids(graph)  # An earlier pass may have added a write.
    for cat in graph.find_nodes(op="call_function", target=aten.cat.default):
        if cat._erased:
            continue
        if (joined := _read_joined(cat)) is None:
            continue
        user = _only_user(joined.node)
        if user is None or user.target not in (*_MATMULS, *_REDUCTIONS):
            continue
        if val(user) is None or not is_contiguous(val(user)):
            continue
        if get_mutation_region_id(graph, cat) != get_mutation_region_id(graph, user):
            continue
        copied = _copied_numel(joined.inputs)
        if statically_known_true(copied == 0):
            continue
        if user.target in _MATMULS:
            new = _multiply_parts(joined, user, copied)
        else:
            new = _reduce_parts(joined, user)
        if new is not None:
            replace_and_erase(user, new)
            counters["inductor"]["scmerge_cat_bypassed"] += 1
