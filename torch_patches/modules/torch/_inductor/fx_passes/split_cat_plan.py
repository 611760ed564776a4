"""
Finds the inputs of a cat that are one computation repeated over pieces.

The nodes at the same place in each repetition are called lanes. Starting from
the cat's inputs, the planner walks all lanes back together until it reaches
pieces of one tensor, a shared value, or unrelated tensors to gather.
"""

import bisect
import dataclasses
import enum
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_aggregate
from torch.utils._ordered_set import OrderedSet

from .. import config
from ..pattern_matcher import get_arg_value, get_mutation_region_id
from ..precomputed_constants import can_precompute
from .split_cat_pieces import (
    is_contiguous,
    is_low_precision,
    is_plain_tensor,
    is_vector_product,
    Piece,
    PieceFinder,
    size_key,
    val,
)


aten = torch.ops.aten

Lanes = tuple[Node, ...]

MATMULS = (aten.mm.default, aten.addmm.default)
# Each takes (self, dim, ...).
REDUCTIONS = (
    aten.amax.default,
    aten.amin.default,
    aten.mean.dim,
    aten.sum.dim_IntList,
    aten.var.correction,
    aten.var_mean.correction,
)
VIEWS = (
    aten.expand.default,
    aten.permute.default,
    aten.reshape.default,
    aten.squeeze.dim,
    aten.unsqueeze.default,
)
_CONSTRUCTORS = (aten.full.default, aten.scalar_tensor.default)

# Fewer lanes than this do not pay for a gather or a batched matmul.
_MIN_LANES = 4
# Lanes beyond this many elements amortize their own launch, and are often
# chunked on purpose to bound memory, which batching would undo.
_MAX_LANE_NUMEL = 1 << 16
_MAX_LANE_MULTIPLIES = 1 << 20
# The most that a temporary of all lanes may hold, where it is not the cat's result.
_MAX_BATCH_NUMEL = 1 << 20
# A lane this small is cheaper to copy on each call than to launch a matmul for.
_MAX_COPIED_NUMEL = 1 << 12


class Kind(enum.Enum):
    SHARED = enum.auto()  # the same value in every lane
    PIECES = enum.auto()  # evenly spaced pieces of one tensor
    OP = enum.auto()  # the same op in every lane
    WEIGHTS = enum.auto()  # constants, gathered ahead of the calls
    GATHER = enum.auto()  # anything else, gathered on each call


@dataclasses.dataclass
class Plan:
    """
    How to compute `lanes` at once. With `dim` (negative, as broadcasting aligns
    on the right) they are joined along it and may differ in width. Without, they
    have one shape and are stacked on a new axis.
    """

    lanes: Lanes
    dim: int | None
    # Users come before their operands.
    steps: dict[Lanes, Kind] = dataclasses.field(default_factory=dict)

    def of_kind(self, *kinds: Kind) -> list[Lanes]:
        return [lanes for lanes, kind in self.steps.items() if kind in kinds]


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


def is_operand(arg: object) -> bool:
    return isinstance(arg, Node) and isinstance(val(arg), torch.Tensor | tuple | list)


def operands(lanes: Lanes) -> list[Lanes]:
    """The lanes of each tensor argument, in order."""
    rows = (filter(is_operand, (*n.args, *n.kwargs.values())) for n in lanes)
    return list(zip(*rows))  # type: ignore[arg-type]


def _call_key(node: Node) -> Hashable:
    """Equal for calls that differ only in their tensor arguments."""

    def describe(arg: Any) -> str:
        if not isinstance(arg, Node):
            return repr(arg)  # unlike ==, tells 1 from 1.0 and 0.0 from -0.0
        symbolic = isinstance(val(arg), torch.SymInt)
        return "tensor" if is_operand(arg) else str(val(arg) if symbolic else id(arg))

    return node.target, str(map_aggregate((node.args, node.kwargs), describe))


def _type_key(node: Node, dim: int | None) -> Hashable:
    """Equal for tensors that can be joined along `dim`, or stacked."""
    value = val(node)
    if node.target is aten.var_mean.correction and value is not None:
        value = value[0]
    elif not is_plain_tensor(node):
        return node
    sizes = list(size_key(value.shape))
    if dim is not None and value.ndim >= -dim:
        sizes[dim] = None
    return tuple(sizes), value.dtype, value.device


def _changes(keys: Sequence[object]) -> list[int]:
    return [i for i in range(1, len(keys)) if keys[i] != keys[i - 1]]


def _width(node: Node, dim: int) -> Hashable:
    return size_key(val(node).shape)[dim] if val(node).ndim >= -dim else None


def _width_cuts(lanes: Lanes, operand: Lanes, dim: int | None) -> list[int]:
    """To join along `dim`, a shared operand has to broadcast there, and no other."""
    if dim is None:
        return []
    if _is_shared(operand):
        return _isolate(operand, lambda node: _width(node, dim) in (None, 1))
    pairs = list(zip(lanes, operand))
    return _isolate(pairs, lambda pair: _width(pair[0], dim) == _width(pair[1], dim))


class Planner:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.piece_of = PieceFinder()
        self._mutated = OrderedSet(
            arg.target
            for node in graph.nodes
            if isinstance(node.target, torch._ops.OpOverload)
            and node.target._schema.is_mutable
            for arg in node.args[:1]
            if isinstance(arg, Node)
        )
        # The one stack that each weight is part of.
        self._stacks: dict[Node, Lanes] = {}

    def plans(self, cat: Node, lanes: Lanes, dim: int | None) -> Iterator[Plan | Node]:
        """Cover `lanes`, in order, with plans and with the nodes that fit none."""
        pending = [lanes]
        while pending:
            lanes = pending.pop()
            if len(lanes) == 1:
                yield lanes[0]
                continue
            plan = Plan(lanes, dim)
            if cuts := self._fill(plan, cat):
                edges = [0, *sorted(OrderedSet(cuts)), len(lanes)]
                pending += [lanes[a:b] for a, b in itertools.pairwise(edges)][::-1]
            else:
                yield plan

    def _fill(self, plan: Plan, cat: Node) -> Sequence[int]:
        """Fill in the steps, or return where the lanes have to be cut apart."""
        everywhere = range(1, len(plan.lanes))
        # Nodes that are gone once the plan is carried out.
        replaced = OrderedSet([cat, *self._cats_of_same_lanes(plan.lanes, cat)])
        gather_cuts: list[int] = []
        stacks: dict[Node, Lanes] = {}
        pending = [plan.lanes]
        while pending:
            lanes = pending.pop()
            if lanes in plan.steps:
                continue
            if cuts := _changes([_type_key(node, plan.dim) for node in lanes]):
                return cuts
            if _is_shared(lanes):
                plan.steps[lanes] = Kind.SHARED
                continue
            can_stack = plan.dim is None and lanes is not plan.lanes
            if can_stack and self._are_weights(lanes, stacks):
                stacks.update(dict.fromkeys(lanes, lanes))
                plan.steps[lanes] = Kind.WEIGHTS
                continue

            if any(map(self.piece_of, lanes)):
                cuts, kind = self._piece_cuts(lanes, plan.dim), Kind.PIECES
            else:
                cuts, kind = self._op_cuts(lanes, plan.dim, cat, replaced), Kind.OP
            if cuts and (lanes is plan.lanes or not _can_gather(lanes[0])):
                return cuts
            plan.steps[lanes] = Kind.GATHER if cuts else kind
            gather_cuts += cuts
            if plan.steps[lanes] is Kind.OP:
                replaced.update(n for n in lanes if self._is_replaced(n, replaced))
                for operand in operands(lanes):
                    if cuts := _width_cuts(lanes, operand, plan.dim):
                        return cuts
                    # Latest first, so that all users are seen before their operand.
                    bisect.insort(pending, operand, key=operator.itemgetter(0))
        if not _pays(plan, cat):
            return gather_cuts or everywhere
        self._stacks.update(stacks)
        return ()

    def _cats_of_same_lanes(self, lanes: Lanes, cat: Node) -> Iterator[Node]:
        """Other cats that take `lanes` as a run, and so can reuse the result."""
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

    def _are_weights(self, lanes: Lanes, stacks: dict[Node, Lanes]) -> bool:
        """Whether a stack of `lanes`, kept between calls, is one copy of each."""
        return len(OrderedSet(lanes)) == len(lanes) and all(
            node.op == "get_attr"
            and node.target not in self._mutated
            and stacks.get(node, self._stacks.get(node, lanes)) == lanes
            and _can_gather(node)
            and can_precompute(val(node).device)
            and _fits(val(node).numel(), _MAX_LANE_NUMEL)
            and 0 not in val(node).stride()
            for node in lanes
        )

    @staticmethod
    def _is_replaced(node: Node, replaced: OrderedSet[Node]) -> bool:
        return all(user in replaced for user in node.users)

    def _piece_cuts(self, lanes: Lanes, dim: int | None) -> list[int]:
        pieces = [self.piece_of(node) for node in lanes]
        cuts, first = [], 0
        for i in range(1, len(pieces)):
            if not _continues(pieces, first, i, dim):
                cuts.append(first := i)
        return cuts

    def _op_cuts(
        self, lanes: Lanes, dim: int | None, cat: Node, replaced: OrderedSet[Node]
    ) -> list[int]:
        def context(node: Node) -> Hashable:
            custom = node.meta.get("custom", {})
            region = get_mutation_region_id(self.graph, node)
            return region, custom.get("stream"), custom.get("mempool")

        def can_batch(node: Node) -> bool:
            return (
                _has_rule(node, dim)
                and node not in replaced
                and context(node) == context(cat)
                # A lane that something else needs would be computed twice.
                and (node.target in VIEWS or self._is_replaced(node, replaced))
            )

        cuts = _isolate(lanes, can_batch) or _changes([_call_key(n) for n in lanes])
        if not cuts and is_pointwise(lanes[0]) and not _promotes_alike(lanes):
            return list(range(1, len(lanes)))
        return cuts


def _can_gather(node: Node) -> bool:
    return is_plain_tensor(node) and val(node).ndim > 0


def _fits(size: int | torch.SymInt, *limits: int | torch.SymInt) -> bool:
    """Whether `size` is within one of `limits` for all sizes, not just the example's."""
    return any(statically_known_true(size <= limit) for limit in limits)


def _pays(plan: Plan, cat: Node) -> bool:
    """Whether running the lanes at once is faster than running them one by one."""
    if not plan.of_kind(Kind.GATHER, Kind.PIECES, Kind.WEIGHTS):
        return False
    ops = [lanes[0] for lanes in plan.of_kind(Kind.OP)]
    gathered = [val(lanes[0]).numel() for lanes in plan.of_kind(Kind.GATHER)]
    count, result = len(plan.lanes), val(plan.lanes[0]).numel()
    is_few = count < _MIN_LANES
    users = (user.target for lane in plan.lanes for user in lane.users)
    if is_few and not ops and aten.convolution.default in users:
        # Merging writes out the base, so the convolution would get a strided
        # view of it, and copy that more slowly than a fused kernel does.
        return False
    is_whole = count == len(get_arg_value(cat, 0, "tensors"))
    if plan.dim is None and not (is_whole and is_contiguous(val(cat))):
        # The lanes are written straight into the cat, but their stack is copied there.
        if not _fits(result, _MAX_COPIED_NUMEL):
            return False
    heavy = [op for op in ops if op.target in MATMULS + REDUCTIONS]
    if not heavy:
        # Pointwise lanes fuse into one loop each, and a gather takes as many.
        return not gathered and not (is_few and plan.of_kind(Kind.WEIGHTS))

    if is_few:
        return False
    max_temporary = _MAX_BATCH_NUMEL // count
    for lanes in plan.of_kind(Kind.GATHER, Kind.OP, Kind.PIECES):
        size = val(lanes[0]).numel() if is_plain_tensor(lanes[0]) else 0
        if not _fits(size, _MAX_LANE_NUMEL) or not _fits(size, result, max_temporary):
            return False
    sources = itertools.chain.from_iterable(plan.of_kind(Kind.GATHER))
    if config.aot_inductor.use_runtime_constant_folding:
        if any(node.op == "get_attr" for node in sources):
            return False  # the gather would be folded into a second copy of the weights
    if not val(cat).is_cpu:
        # A long gather is a launch for each lane, and a batched op takes up to two.
        per_gather = 1 if count <= config.max_pointwise_cat_inputs else count
        if per_gather * len(gathered) + 2 * len(heavy) > count * len(heavy):
            return False
    matmuls = [op for op in heavy if op.target in MATMULS]
    for op in matmuls:
        left, right = map(val, op.args[-2:])  # type: ignore[arg-type]
        if not _fits(left.numel() * right.shape[1], _MAX_LANE_MULTIPLIES):
            return False
        if left.is_cpu and is_low_precision(op):
            # oneDNN's bmm copies a factor that the lanes share for each of them.
            if not all(_fits(t.numel(), max_temporary) for t in (left, right)):
                return False
    # A gather has to be small next to the work that it lets us batch.
    return all(
        _fits(size, _MAX_COPIED_NUMEL) and (matmuls or _fits(size, result))
        for size in gathered
    )


def _is_shared(lanes: Lanes) -> bool:
    """Whether the lanes are one value, though each may have its own views of it."""

    def identity(node: Node) -> Hashable:
        views = []
        while node.target in VIEWS:
            views.append(_call_key(node))
            node = node.all_input_nodes[0]
        is_constant = node.op == "get_attr" or node.target in _CONSTRUCTORS
        return _call_key(node) if is_constant else node, *views

    first = identity(lanes[0])
    return all(node is lanes[0] or identity(node) == first for node in lanes)


def _promotes_alike(lanes: Lanes) -> bool:
    """A 0-d tensor promotes, and mixes with other devices, unlike a batch of them."""
    rows = operands(lanes)
    if all(val(row[0]).ndim > 0 or _is_shared(row) for row in rows):
        return True
    return not _changes([(val(row[0]).dtype, val(row[0]).device) for row in rows])


def _isolate(items: Sequence[Any], is_fine: Callable[[Any], bool]) -> list[int]:
    """The cuts on both sides of each item that is not fine."""
    fine = [is_fine(item) for item in items]
    return [i for i in range(1, len(items)) if not (fine[i - 1] and fine[i])]


def _continues(
    pieces: Sequence[Piece | None], first: int, index: int, dim: int | None
) -> bool:
    """Whether `pieces[index]` extends the run that starts at `pieces[first]`."""
    head, previous, piece = pieces[first], pieces[index - 1], pieces[index]
    if head is None or previous is None or piece is None:
        return False
    if not head.is_sibling(piece):
        return False
    base = val(piece.base)
    if dim is not None:
        along_dim = not piece.squeezed and piece.dim - base.ndim == dim
        return along_dim and piece.start == previous.stop
    step, count = piece.start - previous.start, index - first + 1
    # The run is viewed as `count` windows of `step`, which must fit in the base.
    return (
        step >= piece.length > 0
        and piece.start == head.start + step * (count - 1)
        and max(0, head.stop - step) + step * count <= base.shape[piece.dim]
    )


def _has_rule(node: Node, dim: int | None) -> bool:
    """Whether split_cat_batching.py can run `node` for all lanes."""
    if any(val(n) is None for n in (node, *node.all_input_nodes)):
        return False
    if is_pointwise(node):
        tensors = [node, *filter(is_operand, node.all_input_nodes)]
        return all(map(is_plain_tensor, tensors))
    if dim is not None:
        return False
    if node.target is operator.getitem:
        return node.all_input_nodes[0].target is aten.var_mean.correction
    if node.target not in (*MATMULS, *REDUCTIONS, *VIEWS) or len(node.args) < 2:
        return False
    if not all(map(is_plain_tensor, filter(is_operand, node.all_input_nodes))):
        return False
    has_dims = val(node.all_input_nodes[0]).ndim > 0
    if node.target in REDUCTIONS:
        return has_dims and bool(node.args[1])
    if node.target in MATMULS and not val(node).is_floating_point():
        return False  # as a sum, it would be promoted to int64
    if is_low_precision(node) and is_vector_product(node):
        return False  # as a sum, it would not be rounded
    return not node.kwargs and (has_dims or node.target is not aten.squeeze.dim)
