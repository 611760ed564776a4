"""Carries out a `Plan`: one op over all lanes for each op that they repeat."""

import math
import operator
from typing import Any

import torch
from torch._dynamo.utils import counters
from torch.fx import map_arg, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..cpu_kernels import cpu_lookup, cpu_matmul
from ..pattern_matcher import get_arg_value
from .sibling_costs import needs_baddbmm
from .sibling_ops import (
    arguments,
    ATTENTIONS,
    has_own_tables,
    is_operand,
    is_pointwise,
    MATMULS,
    operands,
    REDUCTIONS,
    SPLITS,
    tensor_of,
)
from .sibling_plan import Kind, Plan
from .split_cat_pieces import (
    can_flatten,
    Emitter,
    is_low_precision,
    PieceFinder,
    size_key,
    val,
)
from .split_cat_simplify import Batch, Lanes, Run, view_of_pieces
from .use_small_kernels import lookup_args


aten = torch.ops.aten


class Batcher:
    def __init__(
        self,
        plan: Plan,
        emit: Emitter,
        piece_of: PieceFinder,
        stacks: dict[Lanes, Node],
    ) -> None:
        self.plan = plan
        self.emit = emit
        self.piece_of = piece_of
        self.count = len(plan.lanes)
        # The gathers of all plans, so that the steps of a loop share theirs.
        self.stacks = stacks

    def run(self) -> Batch:
        done: dict[Lanes, Batch] = {}
        for lanes in sorted(self.plan.steps, key=operator.itemgetter(0)):
            kind = self.plan.steps[lanes]
            self.emit.origin = lanes[0] if kind is Kind.OP else self.emit.anchor
            if kind is Kind.SHARED:
                done[lanes] = Batch(lanes[0], None)
            elif kind is Kind.PIECES:
                pieces = Run(lanes, self.plan.dim)
                done[lanes] = view_of_pieces(pieces, self.piece_of, self.emit)
            elif lanes in self.plan.direct:
                done[lanes] = self._direct(
                    lanes, [done.get(x) for x in operands(lanes)]
                )
            elif kind is Kind.OP:
                done[lanes] = self._op(lanes[0], [done[x] for x in operands(lanes)])
            elif kind is not Kind.LISTED:
                done[lanes] = self._gather(lanes)
        self.emit.origin = self.emit.anchor
        return done[self.plan.lanes]

    def _direct(self, lanes: Lanes, inputs: list[Batch | None]) -> Batch:
        """One call of a small kernel. An input is None if its lanes are listed."""
        if has_own_tables(lanes):
            return self._lookup(lanes, inputs)
        if all(batch and batch.axis is None for batch in inputs):
            return Batch(lanes[0], None)
        left, right = inputs[-2:]
        if left and right and all(inputs) and right.axis is None:
            if left.axis == 0 and can_flatten(val(left.node), 0):
                return self._op(lanes[0], inputs)  # type: ignore[arg-type]

        def operand(row: Lanes, batch: Batch | None) -> list[Node]:
            if batch is None:
                return list(row)
            return [batch.node if batch.axis is None else self._align(batch, 2, 0)]

        counters["inductor"]["scmerge_matmuls_batched"] += self.count
        *bias, a, b = map(operand, operands(lanes), inputs)
        return Batch(
            self.emit.call(cpu_matmul, a, b, bias[0] if bias else [], "identity"), 0
        )

    def _lookup(self, lanes: Lanes, inputs: list[Batch | None]) -> Batch:
        emit = self.emit

        def flat(node: Node) -> Node:
            return node if val(node).ndim == 1 else emit.reshape(node, [-1])

        def operand(row: Lanes, batch: Batch | None) -> list[Node]:
            if batch is None or batch.axis is None:
                return [*map(flat, row if batch is None else row[:1])]
            return [emit.reshape(self._leading(batch), [self.count, 1, -1])]

        lists: list[list[Node]] = [*map(operand, operands(lanes), inputs), [], []]
        tables, indices = arguments(lanes)[:2]
        _, options = lookup_args(lanes[0])  # type: ignore[misc]
        rows = emit.call(cpu_lookup, list(tables), *lists[:3], *options)
        if lanes[0].target is not aten.embedding.default or val(indices[0]).ndim == 1:
            return Batch(emit.unflatten(rows, 1, self.count), 1)
        batch = inputs[0] or Batch(indices[0], None)
        sizes = emit.sizes(batch.node)
        if batch.axis is not None:
            del sizes[batch.axis]
        width = tensor_of(lanes[0]).shape[-1]
        return Batch(emit.reshape(rows, [*sizes, self.count, width]), len(sizes))

    def _gather(self, lanes: Lanes) -> Batch:
        emit, cat = self.emit, self.stacks.get(lanes)
        if cat is None or cat._erased:
            cat = self.stacks[lanes] = emit.call(aten.cat.default, list(lanes), 0)
        elif cat > emit.anchor:
            emit.anchor.prepend(cat)
        return Batch(emit.reshape(cat, [self.count, *emit.sizes(lanes[0])]), 0)

    def _op(self, lane: Node, inputs: list[Batch]) -> Batch:
        if all(batch.axis is None for batch in inputs):
            return Batch(lane, None)
        if lane.target is aten.clone.default:
            return inputs[0]
        if is_pointwise(lane):
            return self._pointwise(lane, inputs)
        if lane.target in MATMULS:
            counters["inductor"]["scmerge_matmuls_batched"] += self.count
            return self._matmul(lane, inputs)
        if lane.target in ATTENTIONS:
            return self._attention(lane, inputs)
        node, axis = inputs[0]
        if axis is None:
            raise AssertionError(f"expected the one operand of {lane} to be batched")
        if lane.target is aten.embedding.default:
            return Batch(self.emit.call(lane.target, lane.args[0], node), axis)
        if lane.target is operator.getitem:
            if isinstance(val(node), torch.Tensor):
                return inputs[0]  # the only result of a bag or an attention
            return Batch(self.emit.call(operator.getitem, node, lane.args[1]), axis)
        if lane.target in REDUCTIONS:
            return self._reduction(lane, node, axis)
        return self._view_op(lane, node, axis)

    def _align(self, batch: Batch, rank: int, axis: int) -> Node:
        """Make `batch` broadcast against lanes of `rank` dims stacked on `axis`."""
        node = batch.node
        if batch.axis is None:
            position = axis - (rank - val(node).ndim)
            if position <= 0:
                return node
            return self.emit.call(aten.unsqueeze.default, node, position)
        missing = rank + 1 - val(node).ndim
        for _ in range(missing):
            node = self.emit.call(aten.unsqueeze.default, node, 0)
        return self.emit.movedim(node, batch.axis + missing, axis)

    def _pointwise(self, lane: Node, inputs: list[Batch]) -> Batch:
        rank = val(lane).ndim
        if self.plan.dim is not None:
            axis, nodes = self.plan.dim + rank, [batch.node for batch in inputs]
        else:
            # Follow the operand with the most dims, to keep its order in memory.
            batched = [(node, axis) for node, axis in inputs if axis is not None]
            node, axis = max(batched, key=lambda batch: val(batch[0]).ndim)
            axis += rank + 1 - val(node).ndim
            nodes = [self._align(batch, rank, axis) for batch in inputs]
        supply = iter(nodes)
        args, kwargs = map_arg(
            (lane.args, lane.kwargs), lambda n: next(supply) if is_operand(n) else n
        )
        result = self.emit.call(lane.target, *args, **kwargs)
        if lane.target is aten.rsqrt.default and size_key(val(lane).shape[-1:]) == (1,):
            # The scale of a norm. Inlined, it would be computed with scalar
            # instructions for each of the many short rows.
            result = self.emit.write_out(result)
        return Batch(result, axis)

    def _reduction(self, lane: Node, node: Node, axis: int) -> Batch:
        rank = val(node).ndim - 1
        arg: Any = lane.args[1]
        dims = [dim % rank for dim in ([arg] if isinstance(arg, int) else arg)]
        shifted: Any = [dim + (dim >= axis) for dim in dims]
        shifted = shifted[0] if isinstance(arg, int) else shifted
        result = self.emit.call(
            lane.target, node, shifted, *lane.args[2:], **lane.kwargs
        )
        output = val(result)
        if (output if isinstance(output, torch.Tensor) else output[0]).ndim <= rank:
            axis -= sum(dim < axis for dim in dims)
        return Batch(result, axis)

    def _matmul(self, lane: Node, inputs: list[Batch]) -> Batch:
        emit = self.emit
        if lane.target is aten.bmm.default:
            product = emit.call(aten.bmm.default, *map(self._folded, inputs))
            return self._unfolded(product)
        *bias, left, right = inputs
        fuses_bias = bool(bias) and bias[0].axis is None and val(bias[0].node).ndim == 1
        if (
            right.axis is None
            and left.axis is not None
            and (fuses_bias or not needs_baddbmm(lane))
        ):
            # One weight for all lanes: they are just more rows.
            axis = min(left.axis, 1)
            stacked = emit.movedim(left.node, left.axis, axis)
            rows = emit.flatten(stacked, 0)
            sizes = [*emit.sizes(stacked)[:2], emit.sizes(right.node)[1]]
            if fuses_bias:
                product = emit.call(
                    aten.addmm.default, bias.pop().node, rows, right.node
                )
            else:
                product = emit.call(aten.mm.default, rows, right.node)
            product = emit.reshape(product, sizes)
        elif (
            left.axis is None
            and right.axis is not None
            and not needs_baddbmm(lane)
            and can_flatten(val(right.node).movedim(right.axis, 1), 1)
        ):
            # One input for all lanes: they are just more columns.
            stacked = emit.movedim(right.node, right.axis, 1)
            product = emit.call(aten.mm.default, left.node, emit.flatten(stacked, 1))
            sizes = [emit.sizes(left.node)[0], *emit.sizes(stacked)[1:]]
            axis, product = 1, emit.reshape(product, sizes)
        else:
            axis, a, b = 0, self._leading(left), self._leading(right)
            if needs_baddbmm(lane):
                first = self._align(bias.pop(), 2, 0)
                product = emit.call(aten.baddbmm.default, first, a, b)
            elif size_key(val(a).shape[-1:]) == (1,) and not is_low_precision(lane):
                # An outer product, for which bmm is slower than the separate calls.
                product = emit.call(aten.mul.Tensor, a, b)
            else:
                product = emit.call(aten.bmm.default, a, b)
        if bias:
            product = emit.call(aten.add.Tensor, product, self._align(bias[0], 2, axis))
        return Batch(product, axis)

    def _attention(self, lane: Node, inputs: list[Batch]) -> Batch:
        args = (*map(self._folded, inputs), *lane.args[3:])
        results = self.emit.call(lane.target, *args, **lane.kwargs)
        return self._unfolded(self.emit.call(operator.getitem, results, 0))

    def _folded(self, batch: Batch) -> Node:
        """The lanes as more entries of the op's own batch."""
        return self.emit.flatten(self._leading(batch), 0)

    def _unfolded(self, node: Node) -> Batch:
        return Batch(
            self.emit.reshape(node, [self.count, -1, *self.emit.sizes(node)[1:]]), 0
        )

    def _leading(self, batch: Batch) -> Node:
        if batch.axis is not None:
            return self.emit.movedim(batch.node, batch.axis, 0)
        sizes = [self.count, *self.emit.sizes(batch.node)]
        return self.emit.call(aten.expand.default, batch.node, sizes)

    def _view_op(self, lane: Node, node: Node, axis: int) -> Batch:
        emit, rank = self.emit, val(node).ndim - 1
        arg: Any = lane.args[1]
        if lane.target in SPLITS:
            dim = (get_arg_value(lane, 2, "dim") or 0) % rank
            return Batch(emit.call(lane.target, node, arg, dim + (dim >= axis)), axis)
        if lane.target in (aten.select.int, aten.slice.Tensor):
            dim = arg % rank
            result = emit.call(lane.target, node, dim + (dim >= axis), *lane.args[2:])
            return Batch(result, axis - (dim < axis and val(lane).ndim < rank))
        if lane.target is aten.permute.default:
            order = [dim % rank + (dim % rank >= axis) for dim in arg]
            order.insert(axis, axis)
            return Batch(emit.call(aten.permute.default, node, order), axis)
        if lane.target is aten.unsqueeze.default:
            dim = arg % (rank + 1)
            result = emit.call(aten.unsqueeze.default, node, dim + (dim >= axis))
            return Batch(result, axis + (dim < axis))
        if lane.target is aten.squeeze.dim:
            dim = arg % rank
            if val(lane).ndim == rank:
                return Batch(node, axis)
            result = emit.call(aten.squeeze.dim, node, dim + (dim >= axis))
            return Batch(result, axis - (dim < axis))
        if lane.target is aten.expand.default:
            axis += len(arg) - rank
            sizes = [*arg[:axis], self.count, *arg[axis:]]
            return Batch(emit.call(aten.expand.default, node, sizes), axis)

        # A reshape can leave the lanes in place if it regroups no dims across them.
        outer, shape = math.prod(val(node).shape[:axis]), val(lane).shape
        for position in range(len(shape) + 1):
            if statically_known_true(math.prod(shape[:position]) == outer):
                break
        else:
            node, position = emit.movedim(node, axis, 0), 0
        sizes = [*arg[:position], self.count, *arg[position:]]
        return Batch(emit.reshape(node, sizes), position)
