"""
Follows alike nodes back for as long as they repeat one computation.

The nodes at the same place in each repetition are called lanes. The planner walks
all lanes back together until it reaches pieces of one tensor, a shared value, or
unrelated tensors.
"""

import bisect
import dataclasses
import enum
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils._ordered_set import OrderedSet

from .. import config, small_op_tuning as tuning
from ..pattern_matcher import get_mutation_region_id
from .elide_copies import needs_own_storage, readers
from .sibling_costs import Costs, fits, is_stored
from .sibling_ops import (
    base_of,
    call_key,
    has_own_tables,
    has_rule,
    HEAVY,
    is_pointwise,
    is_shared,
    is_view,
    operands,
    type_key,
)
from .split_cat_pieces import is_plain_tensor, PieceFinder, size_key, val
from .split_cat_simplify import (
    adds_large_copy,
    cut,
    Lanes,
    piece_cuts,
    Run,
)


aten = torch.ops.aten


class Kind(enum.Enum):
    SHARED = enum.auto()  # the same value in every lane
    PIECES = enum.auto()  # evenly spaced pieces of one tensor
    OP = enum.auto()  # the same op in every lane
    LISTED = enum.auto()  # unrelated tensors, which a small kernel reads in place
    GATHER = enum.auto()  # anything else, gathered on each call


@dataclasses.dataclass
class Plan(Run):
    # Users come before their operands.
    steps: dict[Lanes, Kind] = dataclasses.field(default_factory=dict)
    # The ops that a small kernel runs.
    direct: OrderedSet[Lanes] = dataclasses.field(default_factory=OrderedSet)

    def of_kind(self, *kinds: Kind) -> list[Lanes]:
        return [lanes for lanes, kind in self.steps.items() if kind in kinds]


class Planner:
    """`cat` is the cat that joins the lanes; None if each goes its own way."""

    def __init__(self, graph: Graph, piece_of: PieceFinder) -> None:
        self.graph = graph
        self.piece_of = piece_of
        self.costs = Costs(graph)
        # Ops of plans that did not pay, which need no second look.
        self.settled: OrderedSet[Node] = OrderedSet()

    def plans(
        self, cat: Node | None, lanes: Lanes, dim: int | None
    ) -> Iterator[Plan | Node]:
        """Cover `lanes`, in order, with plans and with the nodes that fit none."""
        pending = [lanes]
        while pending:
            lanes = pending.pop()
            if len(lanes) < (2 if cat else tuning.MIN_LANES):
                yield from lanes
                continue
            plan = Plan(lanes, dim)
            if cuts := self._fill(plan, cat):
                pending += cut(lanes, sorted(OrderedSet(cuts)))[::-1]
            else:
                yield plan

    def _fill(self, plan: Plan, cat: Node | None) -> Sequence[int]:
        """Fill in the steps, or return where the lanes have to be cut apart."""
        # Nodes that are gone once the plan is carried out.
        replaced = OrderedSet(self._cats_of_same_lanes(plan.lanes, cat) if cat else ())
        # Lanes that some user needs as one tensor.
        stacked = OrderedSet([plan.lanes])
        gather_cuts: list[int] = []
        cuts: Sequence[int]
        pending = [plan.lanes]
        while pending:
            lanes = pending.pop()
            if lanes in plan.steps:
                if lanes in stacked and plan.steps[lanes] is Kind.LISTED:
                    return range(1, len(lanes))
                continue
            is_root, can_list = lanes is plan.lanes, lanes not in stacked
            if cuts := _changes([type_key(node, plan.dim) for node in lanes]):
                if not can_list:
                    return cuts
                plan.steps[lanes] = Kind.LISTED
                continue
            if is_shared(lanes):
                plan.steps[lanes] = Kind.SHARED
                continue
            cuts = piece_cuts([*map(self.piece_of, lanes)], plan.dim)
            if not cuts:
                plan.steps[lanes] = Kind.PIECES
                continue
            if can_list and self._are_apart(lanes):
                plan.steps[lanes] = Kind.LISTED
                continue

            if self._may_be_op(lanes):
                cuts = self._op_cuts(lanes, plan, cat, replaced)
            if cuts and (is_root or not _can_gather(lanes[0])):
                return cuts
            if cuts:
                plan.steps[lanes] = Kind.LISTED if can_list else Kind.GATHER
                gather_cuts += () if can_list else cuts
                continue
            plan.steps[lanes] = Kind.OP
            is_free = is_root and cat is None
            replaced.update(n for n in lanes if is_free or _is_replaced(n, replaced))
            if self.costs.is_direct(lanes):
                plan.direct.add(lanes)
            else:
                stacked.update(operands(lanes))
            for operand in operands(lanes):
                if cuts := _width_cuts(lanes, operand, plan.dim):
                    return cuts
                # Latest first, so that all users are seen before their operand.
                bisect.insort(pending, operand, key=operator.itemgetter(0))

        if not self._pays(plan, cat):
            return _launch_cuts(plan) or gather_cuts or self._give_up(plan, cat)
        return ()

    def _give_up(self, plan: Plan, cat: Node | None) -> Sequence[int]:
        if cat is None and not any(map(needs_own_storage, plan.lanes)):
            self.settled.update(itertools.chain.from_iterable(plan.of_kind(Kind.OP)))
        return range(1, len(plan.lanes))

    def _cats_of_same_lanes(self, lanes: Lanes, cat: Node) -> Iterator[Node]:
        """`cat`, and other cats that take `lanes` as a run and so can reuse the result."""
        yield cat
        if self.piece_of(lanes[0]) is not None:
            return
        for user in lanes[0].users:
            if user is not cat and user.target is aten.cat.default:
                inputs: Any = user.args[0]
                if (
                    tuple(inputs[-len(lanes) :]) == lanes
                    or tuple(inputs[: len(lanes)]) == lanes
                ):
                    yield user

    def _are_apart(self, lanes: Lanes) -> bool:
        """Whether `lanes` are views of different inputs or constants."""
        return all(map(is_stored, lanes)) and not is_shared(tuple(map(base_of, lanes)))

    def _may_be_op(self, lanes: Lanes) -> bool:
        """A piece counts as an op if each lane cuts its own, computed, tensor."""
        pieces = [piece for piece in map(self.piece_of, lanes) if piece is not None]
        bases = OrderedSet(piece.base for piece in pieces)
        return len(bases) == len(pieces) and not any(map(is_stored, bases))

    def _op_cuts(
        self, lanes: Lanes, plan: Plan, cat: Node | None, replaced: OrderedSet[Node]
    ) -> Sequence[int]:
        def context(node: Node) -> Hashable:
            custom = node.meta.get("custom", {})
            region = get_mutation_region_id(self.graph, node)
            return region, custom.get("stream"), custom.get("mempool")

        here = context(cat or plan.lanes[-1])
        is_free = cat is None and lanes is plan.lanes

        def can_batch(node: Node) -> bool:
            return (
                has_rule(node, plan.dim)
                and node not in replaced
                and context(node) == here
                # A lane that something else needs would be computed twice.
                and (is_free or is_view(node) or _is_replaced(node, replaced))
            )

        everywhere = range(1, len(lanes))
        if cuts := _isolate(lanes, can_batch) or _changes([*map(call_key, lanes)]):
            return cuts
        if is_pointwise(lanes[0]) and not _promotes_alike(lanes):
            return everywhere
        if not self.costs.is_direct(lanes):
            for row in operands(lanes):
                if cuts := _changes([type_key(node, plan.dim) for node in row]):
                    return cuts
        if lanes[0].target in HEAVY:
            if not self.costs.allows(lanes):
                return everywhere
        return ()

    def _pays(self, plan: Plan, cat: Node | None) -> bool:
        """Whether running the lanes at once is faster than running them one by one."""
        ops, gathered = plan.of_kind(Kind.OP), plan.of_kind(Kind.GATHER)
        differs = plan.of_kind(Kind.GATHER, Kind.LISTED, Kind.PIECES)
        if not ops or not (differs or any(map(has_own_tables, ops))):
            return False
        if cat and adds_large_copy(plan, cat):
            return False
        count = len(plan.lanes)
        heavy = [lanes for lanes in ops if lanes[0].target in HEAVY]
        if not heavy:
            # Pointwise lanes fuse into one loop each, and a gather takes as many.
            return cat is not None and not gathered
        if count < tuning.MIN_LANES:
            return False
        # A cat holds all results at once anyway.
        limits = [
            tuning.MAX_BATCH_NUMEL // count,
            *([val(plan.lanes[0]).numel()] if cat else []),
        ]
        for lanes in plan.of_kind(Kind.GATHER, Kind.LISTED, Kind.OP, Kind.PIECES):
            if plan.steps[lanes] is Kind.LISTED and all(map(is_stored, lanes)):
                continue
            size = val(lanes[0]).numel() if is_plain_tensor(lanes[0]) else 0
            if not fits(size, tuning.MAX_LANE_NUMEL) or not fits(size, *limits):
                return False
        if config.aot_inductor.use_runtime_constant_folding:
            if any(base_of(n).op == "get_attr" for lanes in gathered for n in lanes):
                return False  # the gather would be folded into a second copy of the weights
        copied_out = [] if cat else [*filter(needs_own_storage, plan.lanes)]
        fills_cat = cat is not None or all(
            reader.target is aten.cat.default for reader in readers(plan.lanes[0])
        )
        return self.costs.gains(heavy, gathered, copied_out, fills_cat)


def _launch_cuts(plan: Plan) -> list[int]:
    """Even parts, of as many lanes as a GPU gathers in one launch."""
    if all(val(lanes[0]).is_cpu for lanes in plan.of_kind(Kind.GATHER)):
        return []
    count = len(plan.lanes)
    parts = math.ceil(count / max(1, config.max_pointwise_cat_inputs))
    return [count * i // parts for i in range(1, parts)]


def _changes(keys: Sequence[object]) -> list[int]:
    return [i for i in range(1, len(keys)) if keys[i] != keys[i - 1]]


def _isolate(items: Sequence[Any], is_fine: Callable[[Any], bool]) -> list[int]:
    """The cuts on both sides of each item that is not fine."""
    fine = [is_fine(item) for item in items]
    return [i for i in range(1, len(items)) if not (fine[i - 1] and fine[i])]


def _is_replaced(node: Node, replaced: OrderedSet[Node]) -> bool:
    return all(user in replaced for user in node.users)


def _can_gather(node: Node) -> bool:
    return is_plain_tensor(node) and val(node).ndim > 0


def _width(node: Node, dim: int) -> Hashable:
    return size_key(val(node).shape)[dim] if val(node).ndim >= -dim else None


def _width_cuts(lanes: Lanes, operand: Lanes, dim: int | None) -> list[int]:
    """To join along `dim`, a shared operand has to broadcast there, and no other."""
    if dim is None:
        return []
    if is_shared(operand):
        return _isolate(operand, lambda node: _width(node, dim) in (None, 1))
    pairs = list(zip(lanes, operand))
    return _isolate(pairs, lambda pair: _width(pair[0], dim) == _width(pair[1], dim))


def _promotes_alike(lanes: Lanes) -> bool:
    """A 0-d tensor promotes, and mixes with other devices, unlike a batch of them."""
    rows = operands(lanes)
    if all(val(row[0]).ndim > 0 or is_shared(row) for row in rows):
        return True
    return not _changes([(val(row[0]).dtype, val(row[0]).device) for row in rows])
