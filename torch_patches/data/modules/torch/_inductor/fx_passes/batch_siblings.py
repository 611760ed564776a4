"""
Runs independent ops of one kind, and the chains that lead to them, as one op.

    cat([relu(p) for p in x.split(4, 1)], 1)  ->  relu(x)
    sum(expert(x) for expert in experts)      ->  one call for each layer

Lanes that a cat joins go first, since the cat says which layout is wanted. Other
siblings are found by their depth in the graph, and their users get views.
"""

import collections
from collections.abc import Hashable, Iterator

import torch
from torch._dynamo.utils import counters
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._ordered_set import OrderedSet

from .. import small_op_tuning as tuning
from ..pattern_matcher import compute_mutation_region_ids
from .elide_copies import needs_own_storage
from .sibling_batcher import Batcher
from .sibling_costs import fits, is_stored
from .sibling_ops import (
    arguments,
    base_of,
    call_key,
    has_rule,
    HEAVY,
    is_pointwise,
    is_view,
    RESHAPES,
    type_key,
)
from .sibling_plan import Kind, Plan, Planner
from .split_cat_pieces import (
    Emitter,
    is_contiguous,
    is_plain_tensor,
    replace_and_erase,
    val,
)
from .split_cat_simplify import Batch, can_rewrite, CatSimplifier, Lanes, Run


aten = torch.ops.aten


def _levels(graph: Graph) -> dict[Node, tuple[int, int]]:
    """How many heavy ops, and then light ones, precede each node."""
    levels: dict[Node, tuple[int, int]] = {}
    for node in graph.nodes:
        heavy, light = max((levels[n] for n in node.all_input_nodes), default=(0, 0))
        if node.target in HEAVY:
            levels[node] = heavy + 1, 0
        else:
            levels[node] = heavy, light + (node.op == "call_function")
    return levels


def _sibling_groups(graph: Graph) -> list[Lanes]:
    """Alike heavy ops of one level, and what follows them in every lane; latest first."""
    candidates: dict[Hashable, list[Node]] = collections.defaultdict(list)
    for node, level in sorted(_levels(graph).items(), key=lambda item: item[1]):
        if level[0]:
            candidates[level, node.target].append(node)
    groups: list[Lanes] = []
    size_of_group: dict[Node, int] = {}
    for nodes in candidates.values():
        if len(nodes) < tuning.MIN_LANES:
            continue
        alike: dict[Hashable, list[Node]] = collections.defaultdict(list)
        for node in nodes:
            is_fed = any(n in size_of_group for n in node.all_input_nodes)
            if (is_fed or node.target in HEAVY) and has_rule(node, None):
                alike[call_key(node), type_key(node, None)].append(node)
        for lanes in map(tuple, alike.values()):
            # A light op on some of the lanes is no reason to part the others from them.
            if len(lanes) >= tuning.MIN_LANES and (
                lanes[0].target in HEAVY
                or any(
                    size_of_group.get(row[0]) == len(OrderedSet(row))
                    for row in arguments(lanes)
                )
            ):
                size_of_group.update(dict.fromkeys(lanes, len(lanes)))
                groups.append(lanes)
    return groups[::-1]


def _early_users(lanes: Lanes) -> list[Node] | None:
    """What depends on `lanes` and precedes the last, if it can wait for all of them."""
    first, last = min(lanes), max(lanes)
    found = OrderedSet[Node]()
    pending = list(lanes)
    while pending:
        for user in pending.pop().users:
            if user <= last and user not in found:
                found.add(user)
                pending.append(user)
    if any(node in found for node in lanes) or any(n.is_impure() for n in found):
        return None
    # What they read would stay in memory for longer.
    read = OrderedSet(base_of(n) for node in found for n in node.all_input_nodes)
    held = [n for n in read - found if n > first and not is_stored(n)]
    size = sum(val(n).numel() for n in held if isinstance(val(n), torch.Tensor))
    return sorted(found) if fits(size, tuning.MAX_BATCH_NUMEL) else None


class _SiblingBatching(CatSimplifier):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.planner = Planner(graph, self.piece_of)
        self.batches: dict[tuple[Lanes, int | None], Batch] = {}
        self.stacks: dict[Lanes, Node] = {}

    def runs(self, cat: Node, lanes: Lanes, dim: int | None) -> Iterator[Run | Node]:
        return self.planner.plans(cat, lanes, dim)

    def merge(self, run: Run, emit: Emitter) -> Batch:
        key = (run.lanes, run.dim)
        batch = self.batches.get(key)
        if batch is None or batch.node._erased or batch.node > emit.anchor:
            self.batches[key] = Batcher(run, emit, self.piece_of, self.stacks).run()  # type: ignore[arg-type]
            counters["inductor"]["batch_siblings"] += 1
        return self.batches[key]

    def _producer(self, plan: Plan) -> Node | None:
        """The op that computes the lanes' values, if it is in the plan."""
        lanes = plan.lanes
        while plan.steps[lanes] is Kind.OP:
            if not is_view(lanes[0]) and lanes[0].target is not aten.clone.default:
                return lanes[0]
            lanes = arguments(lanes)[0]
        return None

    def is_new_storage(self, run: Run) -> bool:
        if (run.lanes, run.dim) in self.batches or not self._producer(run):  # type: ignore[arg-type]
            return False
        node = run.lanes[0]
        while node.target in (*RESHAPES, aten.clone.default):
            node = node.all_input_nodes[0]
        return not is_view(node)  # a slice would keep the rest alive

    def is_inlined(self, run: Run) -> bool:
        producer = self._producer(run)  # type: ignore[arg-type]
        return producer is not None and (
            is_pointwise(producer) or not run.direct  # type: ignore[attr-defined]
        )

    def batch_unjoined(self) -> None:
        for group in _sibling_groups(self.graph):
            lanes = tuple(sorted(filter(self._can_end_chain, group)))
            for plan in self.planner.plans(None, lanes, None):
                if isinstance(plan, Plan):
                    self._replace_with_views(plan)

    def _can_end_chain(self, node: Node) -> bool:
        return (
            not node._erased
            and node not in self.planner.settled
            and is_plain_tensor(node)
            and not is_view(node)
            and not free_unbacked_symbols(val(node))
            and (is_contiguous(val(node)) or not needs_own_storage(node))
        )

    def _replace_with_views(self, plan: Plan) -> None:
        early_users = _early_users(plan.lanes)
        if early_users is None:
            return
        emit = Emitter(max(plan.lanes))
        batch, axis = self.merge(plan, emit)
        views = []
        for index, lane in enumerate(plan.lanes):
            emit.origin = lane
            view = emit.call(aten.select.int, batch, axis, index)
            if needs_own_storage(lane):
                layout = torch.contiguous_format
                view = emit.call(aten.clone.default, view, memory_format=layout)
            views.append(view)
        for node in early_users:
            emit.anchor.prepend(node)
        for lane, view in zip(plan.lanes, views):
            replace_and_erase(lane, view)


def batch_siblings(graph: Graph) -> None:
    """Needs a topologically sorted graph, and keeps it so."""
    if not can_rewrite(graph):
        return
    compute_mutation_region_ids(graph)  # An earlier pass may have added a write.
    batching = _SiblingBatching(graph)
    batching.simplify_all()
    batching.batch_unjoined()
