"""Whether batching pays, by the limits and prices in ../small_op_tuning.py."""

from collections.abc import Sequence

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._ordered_set import OrderedSet

from .. import config, small_op_tuning as tuning
from ..virtualized import V
from .sibling_ops import (
    arguments,
    ATTENTIONS,
    base_of,
    has_own_tables,
    is_shared,
    LOOKUPS,
    MATMULS,
    tensor_of,
)
from .split_cat_pieces import is_low_precision, val
from .split_cat_simplify import Lanes
from .use_small_kernels import can_use_small_kernels, is_small_matmul, lookup_args


aten = torch.ops.aten


def fits(size: int | torch.SymInt, *limits: int | torch.SymInt) -> bool:
    """Whether `size` is within one of `limits` for all sizes, not just the example's."""
    return any(statically_known_true(size <= limit) for limit in limits)


def is_stored(node: Node) -> bool:
    return base_of(node).op in ("get_attr", "placeholder")


def needs_baddbmm(lane: Node) -> bool:
    """Whether adding the bias apart would round twice."""
    return lane.target is aten.addmm.default and is_low_precision(lane)


def _takes_any_strides(node: Node) -> bool:
    """Whether only ATen reads this input or weight, so a caller may supply any view."""
    is_weight = node.op == "get_attr" and val(node).ndim > 1
    readers = (*MATMULS, *ATTENTIONS, aten.sym_size.int)
    return (
        bool(V.aot_compilation)
        and (node.op == "placeholder" or is_weight)
        and all(user.target in readers for user in node.users)
    )


def _are_linears_on_one_input(lanes: Lanes) -> bool:
    """These become one mm, which takes that input as it is."""
    inputs, weights = arguments(lanes)[-2:]
    return (
        lanes[0].target in (aten.addmm.default, aten.mm.default)
        and not needs_baddbmm(lanes[0])
        and is_shared(inputs)
        and all(w.target is aten.permute.default for w in weights)
        and all(w.all_input_nodes[0].op == "get_attr" for w in weights)
    )


def _copies_shared_operand(lanes: Lanes) -> bool:
    """Lanes join the batch of a bmm or an attention, which no view can repeat."""
    return lanes[0].target in (aten.bmm.default, *ATTENTIONS) and any(
        is_shared(row) and not fits(val(row[0]).shape[0], 1) for row in arguments(lanes)
    )


class Costs:
    def __init__(self, graph: Graph) -> None:
        self._has_small_kernels = can_use_small_kernels(graph)

    def is_direct(self, lanes: Lanes) -> bool:
        """Whether a small kernel runs `lanes`, reading each operand where it lies."""
        target = lanes[0].target
        if not self._has_small_kernels or target is aten.bmm.default:
            return False
        if target in LOOKUPS:
            # Of a computed table, an embedding computes only the rows that it reads.
            return (
                has_own_tables(lanes)
                and all(map(is_stored, arguments(lanes)[0]))
                and all(map(lookup_args, lanes))
            )
        return all(map(is_small_matmul, lanes))

    def allows(self, lanes: Lanes) -> bool:
        """Whether the heavy ops `lanes` are small enough to gain."""
        node, is_direct = lanes[0], self.is_direct(lanes)
        if node.target in LOOKUPS and has_own_tables(lanes) and not is_direct:
            return False  # the tables would have to be copied
        rows = arguments(lanes)
        if _copies_shared_operand(lanes):
            return False
        if not is_direct and node.target in (*MATMULS, *ATTENTIONS):
            # A gather or a view would assume the strides of the example.
            moved = rows[:-2] if _are_linears_on_one_input(lanes) else rows
            sources = OrderedSet(x for row in moved for x in row)
            if any(_takes_any_strides(x) for x in sources):
                return False
        if self._has_small_kernels and tensor_of(node).dtype is torch.float32:
            is_reduction = node.target not in (*MATMULS, *LOOKUPS)
            size = tensor_of(rows[0][0] if is_reduction else node).numel()
            if not fits(size, tuning.MAX_DIRECT_LANE_NUMEL):
                return False
        if node.target in ATTENTIONS:
            query, key = val(rows[0][0]), val(rows[1][0])
            return fits(query.numel() * key.shape[-2], tuning.MAX_LANE_MULTIPLIES)
        if node.target not in MATMULS:
            return True
        left, right = (val(row[0]) for row in rows[-2:])
        if not fits(left.numel() * right.shape[-1], tuning.MAX_LANE_MULTIPLIES):
            return False
        if left.is_cpu and is_low_precision(node):
            # oneDNN's bmm copies a factor that the lanes share for each of them.
            limit = tuning.MAX_BATCH_NUMEL // len(lanes)
            if not all(fits(t.numel(), limit) for t in (left, right)):
                return False
        weights = rows[-1]
        is_stacked = is_stored(weights[0]) and not is_shared(
            tuple(map(base_of, weights))
        )
        return (
            is_direct or not is_stacked or fits(right.numel(), tuning.MAX_COPIED_NUMEL)
        )

    def gains(
        self,
        heavy: Sequence[Lanes],
        gathered: Sequence[Lanes],
        copied_out: Sequence[Node],
        fills_cat: bool,
    ) -> bool:
        """Whether batching `heavy` saves more than the copies that it needs."""
        count, first = len(heavy[0]), heavy[0][0]
        if not all(
            fits(val(row[0]).numel(), tuning.MAX_COPIED_NUMEL) for row in gathered
        ):
            return False
        if not all(
            fits(val(node).numel(), tuning.MAX_COPIED_NUMEL) for node in copied_out
        ):
            return False
        # An embedding has no buffer of its own unless a cat gives it one.
        heavy = [x for x in heavy if x[0].target is not aten.embedding.default]
        if not tensor_of(first).is_cpu:
            # A long gather is a launch for each lane, and a batched op takes up to two.
            per_gather = 1 if count <= config.max_pointwise_cat_inputs else count
            launches = per_gather * len(gathered) + 2 * len(heavy) + len(copied_out)
            return launches <= count * len(heavy) and bool(heavy)

        def prices(node: Node) -> tuning.Prices:
            is_float = tensor_of(node).dtype is torch.float32
            return (
                tuning.DIRECT
                if self._has_small_kernels and is_float
                else tuning.THROUGH_ATEN
            )

        def price(node: Node) -> int:
            if node.target in ATTENTIONS:
                return prices(node).attention
            is_call = node.target in (*MATMULS, *LOOKUPS)
            return prices(node).call if is_call else prices(node).loop

        def copy(node: Node, fixed: int) -> int:
            size = val(node).numel()
            size = size if isinstance(size, int) else tuning.MAX_COPIED_NUMEL
            return fixed + size // tuning.COPIED_PER_NANOSECOND

        place = prices(first).place
        saved = (count - 1) * (sum(price(x[0]) for x in heavy) + place * fills_cat)
        spent = sum(copy(node, prices(node).loop) for node in copied_out)
        for node, *_ in gathered:
            each = copy(node, prices(node).stack if is_stored(node) else place)
            spent += place + count * each
        return spent < saved
