"""
Simplifies the cats of a functional graph whose inputs come from pieces of a tensor.

    cat(x.split(4, 1), 1)                         ->  x
    cat([relu(p) for p in x.split(4, 1)], 1)      ->  relu(x)
    cat([p @ w for p, w in zip(pieces, ws)], 1)   ->  one bmm

`stack` is already a cat here. Unlike the pre-grad patterns in split_cat.py, this
runs after functionalization, where a view and a copy hold the same values.
"""

import itertools

import torch
from torch._dynamo.utils import counters
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import (
    free_unbacked_symbols,
    statically_known_true,
)

from .. import config
from ..precomputed_constants import is_precomputed
from ..virtualized import V
from .elide_copies import readers, sees_storage
from .split_cat_batching import Batch, Batcher
from .split_cat_pieces import (
    can_flatten,
    cat_args,
    Emitter,
    is_contiguous,
    is_low_precision,
    is_vector_product,
    replace_and_erase,
    same_layout,
    size_key,
    SPLIT_OPS,
    val,
)
from .split_cat_plan import Kind, Lanes, Plan, Planner, VIEWS


aten = torch.ops.aten

# These take strided inputs, and the layout of their result does not depend on them.
_STRIDE_AGNOSTIC = (
    aten.addmm.default,
    aten.baddbmm.default,
    aten.bmm.default,
    aten.mm.default,
)


def _count(name: str, amount: int) -> None:
    # Where the opt-in pre-grad patterns can fire, these counters are theirs.
    theirs = config.pre_grad_fusion_options.keys() & (
        "split_cat_pass",
        "unbind_stack_pass",
    )
    if amount and (V.aot_compilation or not theirs):
        counters["inductor"][f"scmerge_{name}"] += amount


def _is_new_storage(plan: Plan) -> bool:
    lanes = plan.lanes
    while plan.steps[lanes] is Kind.OP:
        if lanes[0].target not in (*VIEWS, aten.clone.default):
            return True
        lanes = tuple(node.all_input_nodes[0] for node in lanes)
    return False


def _needs_cat(reader: Node, cat: Node) -> bool:
    if reader.op == "output":
        return False
    if is_low_precision(cat):
        # A kernel fused across the cat would not round there.
        return reader.target not in _STRIDE_AGNOSTIC or is_vector_product(reader)
    # Only a cat is sure to have the strides and the offset of a cat.
    return sees_storage(reader)


class _Simplifier:
    def __init__(self, graph: Graph) -> None:
        self.planner = Planner(graph)
        self.batches: dict[tuple[Lanes, int | None], Batch] = {}
        self.stacks: dict[Lanes, Node] = {}

    def _cover(self, cat: Node, inputs: list[Node], dim: int) -> list[Plan | Node]:
        parts = self.planner.plans(cat, tuple(inputs), dim - val(cat).ndim)
        if free_unbacked_symbols(val(cat).shape):
            # Whether a reshape is a view cannot always be decided for such sizes.
            return list(parts)
        cover: list[Plan | Node] = []
        for is_left_over, group in itertools.groupby(
            parts, lambda part: isinstance(part, Node)
        ):
            run = tuple(group)
            cover += self.planner.plans(cat, run, None) if is_left_over else run  # type: ignore[arg-type]
        return cover

    def simplify(self, cat: Node, inputs: list[Node], dim: int) -> None:
        cover = self._cover(cat, inputs, dim)
        if len(cover) == len(inputs):
            return
        emit = Emitter(cat)
        if len(cover) == 1 and isinstance(cover[0], Plan):
            old, new = self._without_cat(cover[0], emit, dim)
        else:
            parts = [
                self._joined(part, emit, dim)[0] if isinstance(part, Plan) else part
                for part in cover
            ]
            old, new = cat, emit.cat_like(parts, dim, cat)
            _count("cat_added", 1)
        erased = replace_and_erase(old, new)
        _count("cat_removed", 1)
        _count("split_removed", sum(node.target in SPLIT_OPS for node in erased))
        _count("split_sections_removed", len(inputs) - len(cover))

    def _batch(self, plan: Plan, emit: Emitter, dim: int) -> Node:
        """The lanes of `plan`, joined or stacked along `dim`."""
        key = (plan.lanes, plan.dim)
        batch = self.batches.get(key)
        if batch is None or batch.node._erased or batch.node > emit.anchor:
            batcher = Batcher(plan, emit, self.planner.piece_of, self.stacks)
            self.batches[key] = batcher.run()
        node, axis = self.batches[key]
        if axis is None:
            raise AssertionError("a plan whose lanes are all the same does not pay")
        return emit.movedim(node, axis, dim)

    def _joined(self, plan: Plan, emit: Emitter, dim: int) -> tuple[Node, bool]:
        """The cat of the lanes of `plan`, and whether it has been written out."""
        node = self._batch(plan, emit, dim)
        if plan.dim is not None:
            return node, False
        if is_written := _is_new_storage(plan) or not can_flatten(val(node), dim):
            # Inlined into its users, the flatten would put a division and a modulo
            # into their indices.
            node = emit.write_out(node)
        return emit.flatten(node, dim), is_written

    def _without_cat(self, plan: Plan, emit: Emitter, dim: int) -> tuple[Node, Node]:
        """The node to replace and its replacement, when `plan` covers the cat."""
        old = cat = emit.anchor
        is_new = _is_new_storage(plan) and (plan.lanes, plan.dim) not in self.batches
        user, *other_users = cat.users
        shape = list(val(plan.lanes[0]).shape)
        shape.insert(dim, len(plan.lanes))
        if (
            plan.dim is None
            and not other_users
            and user.target is aten.reshape.default
            and size_key(val(user).shape) == size_key(shape)
            and is_contiguous(val(user))
        ):
            # This is how stack decomposes.
            old, new = user, self._batch(plan, emit, dim)
        else:
            new, is_written = self._joined(plan, emit, dim)
            is_new = is_new or is_written

        if is_new and same_layout(val(new), val(old)):
            return old, new
        has_unit_stride = any(
            statically_known_true(s == 1) for s in val(new).stride()[-2:]
        )
        if has_unit_stride and all(u.target in _STRIDE_AGNOSTIC for u in readers(old)):
            return old, new
        # Generated kernels inline this copy.
        return old, emit.copy_like(new, old)


def simplify_split_cat(graph: Graph) -> None:
    """Needs a topologically sorted graph, and keeps it so."""
    if config.fallback_by_default:
        return  # the new ops would run in ATen, which lacks some of them
    simplifier = _Simplifier(graph)
    for cat in graph.find_nodes(op="call_function", target=aten.cat.default):
        if cat._erased or not cat.users or is_precomputed(cat):
            continue
        args = cat_args(cat)
        if args and not any(_needs_cat(reader, cat) for reader in readers(cat)):
            simplifier.simplify(cat, *args)
