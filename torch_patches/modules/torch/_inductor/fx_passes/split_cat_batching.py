"""Carries out a `Plan`: one op over all lanes for each op that they repeat."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._dynamo.utils import counters
from torch.fx import map_arg, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..precomputed_constants import precompute
from .split_cat_pieces import (
    Emitter,
    is_low_precision,
    Piece,
    PieceFinder,
    size_key,
    val,
)
from .split_cat_plan import (
    is_operand,
    is_pointwise,
    Kind,
    Lanes,
    MATMULS,
    operands,
    Plan,
    REDUCTIONS,
)


aten = torch.ops.aten


class Batch(NamedTuple):
    """The lanes lie along `axis` of `node`; None if each of them is `node`."""

    node: Node
    axis: int | None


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
                done[lanes] = self._view(self._pieces(lanes))
            elif kind is Kind.OP:
                done[lanes] = self._op(lanes[0], [done[x] for x in operands(lanes)])
            else:
                done[lanes] = self._gather(lanes, kind)
        self.emit.origin = self.emit.anchor
        return done[self.plan.lanes]

    def _pieces(self, lanes: Lanes) -> list[Piece]:
        return [piece for piece in map(self.piece_of, lanes) if piece is not None]

    def _view(self, pieces: Sequence[Piece]) -> Batch:
        emit, first = self.emit, pieces[0]
        base, dim = first.base, first.dim
        step = pieces[1].start - first.start
        if self.plan.dim is not None or (first.squeezed and step == 1):
            return Batch(emit.slice(base, dim, first.start, pieces[-1].stop), dim)
        start = min(first.start, val(base).shape[dim] - step * self.count)
        span = emit.slice(base, dim, start, start + step * self.count)
        windows = emit.unflatten(span, dim, self.count)
        offset = first.start - start
        if first.squeezed:
            return Batch(emit.call(aten.select.int, windows, dim + 1, offset), dim)
        return Batch(emit.slice(windows, dim + 1, offset, offset + first.length), dim)

    def _gather(self, lanes: Lanes, kind: Kind) -> Batch:
        emit, cat = self.emit, self.stacks.get(lanes)
        if cat is None or cat._erased:
            cat = self.stacks[lanes] = emit.call(aten.cat.default, list(lanes), 0)
            if kind is Kind.WEIGHTS:
                precompute(cat)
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
        node, axis = inputs[0]
        if axis is None:
            raise AssertionError(f"expected the one operand of {lane} to be batched")
        if lane.target is operator.getitem:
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
        dims = [dim % rank for dim in lane.args[1]]
        shifted = [dim + (dim >= axis) for dim in dims]
        result = self.emit.call(
            lane.target, node, shifted, *lane.args[2:], **lane.kwargs
        )
        output = val(result)
        if (output if isinstance(output, torch.Tensor) else output[0]).ndim <= rank:
            axis -= sum(dim < axis for dim in dims)
        return Batch(result, axis)

    def _matmul(self, lane: Node, inputs: list[Batch]) -> Batch:
        emit = self.emit
        *bias, left, right = inputs
        fuses_bias = bool(bias) and bias[0].axis is None and val(bias[0].node).ndim == 1
        # Adding the bias apart would round twice.
        needs_baddbmm = bool(bias) and is_low_precision(lane)
        if (
            right.axis is None
            and left.axis is not None
            and (fuses_bias or not needs_baddbmm)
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
        else:
            axis, a, b = 0, self._leading(left), self._leading(right)
            if needs_baddbmm:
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

    def _leading(self, batch: Batch) -> Node:
        if batch.axis is not None:
            return self.emit.movedim(batch.node, batch.axis, 0)
        sizes = [self.count, *self.emit.sizes(batch.node)]
        return self.emit.call(aten.expand.default, batch.node, sizes)

    def _view_op(self, lane: Node, node: Node, axis: int) -> Batch:
        emit, rank = self.emit, val(node).ndim - 1
        arg: Any = lane.args[1]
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
