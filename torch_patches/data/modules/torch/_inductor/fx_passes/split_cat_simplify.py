"""
Replaces the inputs of a cat that are pieces of one tensor with a view of it.

    cat(x.split(4, 1), 1)       ->  x
    cat(x.split(4, 1)[::2], 0)  ->  one copy of a strided view

`stack` is already a cat here. Unlike the pre-grad patterns in split_cat.py, this
runs after functionalization, where a view and a copy hold the same values.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch._dynamo.utils import counters
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import (
    free_unbacked_symbols,
    statically_known_true,
)

from .. import config, small_op_tuning as tuning
from ..pattern_matcher import get_arg_value
from ..virtualized import V
from .elide_copies import readers, sees_storage
from .lowering_patterns import has_lowering_pattern
from .split_cat_pieces import (
    can_flatten,
    cat_args,
    Emitter,
    is_contiguous,
    is_low_precision,
    is_vector_product,
    Piece,
    PieceFinder,
    replace_and_erase,
    same_layout,
    size_key,
    SPLIT_OPS,
    val,
)


aten = torch.ops.aten

Lanes = tuple[Node, ...]

# These take strided inputs, and the layout of their result does not depend on them.
_STRIDE_AGNOSTIC = (
    aten.addmm.default,
    aten.baddbmm.default,
    aten.bmm.default,
    aten.mm.default,
)


@dataclasses.dataclass
class Run:
    """
    Nodes, called lanes, that one tensor can stand for. With `dim` (negative, as
    broadcasting aligns on the right) they are joined along it and may differ in
    width. Without, they have one shape and are stacked on a new axis.
    """

    lanes: Lanes
    dim: int | None


class Batch(NamedTuple):
    """The lanes lie along `axis` of `node`; None if each of them is `node`."""

    node: Node
    axis: int | None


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
        step >= piece.length == head.length > 0
        and piece.start == head.start + step * (count - 1)
        and max(0, head.stop - step) + step * count <= base.shape[piece.dim]
    )


def piece_cuts(pieces: Sequence[Piece | None], dim: int | None) -> list[int]:
    """Where to cut `pieces` so that each part is one view."""
    cuts, first = [], 0
    for i in range(1, len(pieces)):
        if not _continues(pieces, first, i, dim):
            cuts.append(first := i)
    return cuts


def cut(lanes: Lanes, cuts: Sequence[int]) -> list[Lanes]:
    return [lanes[a:b] for a, b in itertools.pairwise([0, *cuts, len(lanes)])]


def view_of_pieces(run: Run, piece_of: PieceFinder, emit: Emitter) -> Batch:
    pieces = [piece for piece in map(piece_of, run.lanes) if piece is not None]
    first, count = pieces[0], len(pieces)
    base, dim = first.base, first.dim
    step = pieces[1].start - first.start
    if run.dim is not None or (first.squeezed and step == 1):
        return Batch(emit.slice(base, dim, first.start, pieces[-1].stop), dim)
    start = min(first.start, val(base).shape[dim] - step * count)
    span = emit.slice(base, dim, start, start + step * count)
    windows = emit.unflatten(span, dim, count)
    offset = first.start - start
    if first.squeezed:
        return Batch(emit.call(aten.select.int, windows, dim + 1, offset), dim)
    return Batch(emit.slice(windows, dim + 1, offset, offset + first.length), dim)


def adds_large_copy(run: Run, cat: Node) -> bool:
    """Lanes are written straight into a cat, but their stack is copied there."""
    is_whole = len(run.lanes) == len(get_arg_value(cat, 0, "tensors"))
    if run.dim is not None or (is_whole and is_contiguous(val(cat))):
        return False
    return not statically_known_true(
        val(run.lanes[0]).numel() <= tuning.MAX_COPIED_NUMEL
    )


def _count(name: str, amount: int) -> None:
    # Where the opt-in pre-grad patterns can fire, these counters are theirs.
    theirs = config.pre_grad_fusion_options.keys() & (
        "split_cat_pass",
        "unbind_stack_pass",
    )
    if amount and (V.aot_compilation or not theirs):
        counters["inductor"][f"scmerge_{name}"] += amount


def _needs_cat(reader: Node, cat: Node) -> bool:
    if reader.op == "output":
        return False
    if is_low_precision(cat):
        # A kernel fused across the cat would not round there.
        return reader.target not in _STRIDE_AGNOSTIC or is_vector_product(reader)
    # Only a cat is sure to have the strides and the offset of a cat.
    return sees_storage(reader)


class CatSimplifier:
    """A subclass can merge more than pieces, through the first four methods."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.piece_of = PieceFinder()

    def runs(self, cat: Node, lanes: Lanes, dim: int | None) -> Iterator[Run | Node]:
        """Cover `lanes`, in order, with runs and with the nodes that fit none."""
        for part in cut(lanes, piece_cuts([*map(self.piece_of, lanes)], dim)):
            users = (user.target for lane in part for user in lane.users)
            # Merging writes out the base, so a convolution would get a strided
            # view of it, and copy that more slowly than a fused kernel does.
            is_few = len(part) < tuning.MIN_PIECES_FOR_CONVOLUTION
            is_slower = is_few and aten.convolution.default in users
            if len(part) == 1 or is_slower or adds_large_copy(Run(part, dim), cat):
                yield from part
            else:
                yield Run(part, dim)

    def merge(self, run: Run, emit: Emitter) -> Batch:
        return view_of_pieces(run, self.piece_of, emit)

    def is_new_storage(self, run: Run) -> bool:
        """Whether nothing else will hold the storage of the next `merge` of `run`."""
        return False

    def is_inlined(self, run: Run) -> bool:
        """Whether the users of the merged lanes would compute them anew."""
        return False

    def simplify_all(self) -> None:
        for cat in self.graph.find_nodes(op="call_function", target=aten.cat.default):
            if cat._erased or not cat.users:
                continue
            args = cat_args(cat)
            if args and not any(_needs_cat(reader, cat) for reader in readers(cat)):
                self._simplify(cat, *args)

    def _cover(self, cat: Node, inputs: list[Node], dim: int) -> list[Run | Node]:
        parts = self.runs(cat, tuple(inputs), dim - val(cat).ndim)
        if free_unbacked_symbols(val(cat).shape):
            # Whether a reshape is a view cannot always be decided for such sizes.
            return list(parts)
        cover: list[Run | Node] = []
        for is_left_over, group in itertools.groupby(
            parts, lambda part: isinstance(part, Node)
        ):
            lanes = tuple(group)
            cover += self.runs(cat, lanes, None) if is_left_over else lanes  # type: ignore[arg-type]
        return cover

    def _simplify(self, cat: Node, inputs: list[Node], dim: int) -> None:
        cover = self._cover(cat, inputs, dim)
        if len(cover) == len(inputs):
            return
        emit = Emitter(cat)
        if len(cover) == 1 and isinstance(cover[0], Run):
            old, new = self._without_cat(cover[0], emit, dim)
        else:
            parts = [
                self._joined(part, emit, dim)[0] if isinstance(part, Run) else part
                for part in cover
            ]
            old, new = cat, emit.cat_like(parts, dim, cat)
            _count("cat_added", 1)
        erased = replace_and_erase(old, new)
        _count("cat_removed", 1)
        _count("split_removed", sum(node.target in SPLIT_OPS for node in erased))
        _count("split_sections_removed", len(inputs) - len(cover))

    def _along(self, run: Run, emit: Emitter, dim: int) -> Node:
        """The lanes of `run`, joined or stacked along `dim`."""
        node, axis = self.merge(run, emit)
        if axis is None:
            raise AssertionError("expected the lanes of a run to differ")
        return emit.movedim(node, axis, dim)

    def _joined(self, run: Run, emit: Emitter, dim: int) -> tuple[Node, bool]:
        """The cat of the lanes of `run`, and whether it has been written out."""
        node = self._along(run, emit, dim)
        if run.dim is not None:
            return node, False
        if is_written := self.is_inlined(run) or not can_flatten(val(node), dim):
            # Inlined into its users, the flatten would put a division and a modulo
            # into their indices.
            node = emit.write_out(node)
        return emit.flatten(node, dim), is_written

    def _without_cat(self, run: Run, emit: Emitter, dim: int) -> tuple[Node, Node]:
        """The node to replace and its replacement, when `run` covers the cat."""
        old = cat = emit.anchor
        is_new = self.is_new_storage(run)
        user, *other_users = cat.users
        shape = list(val(run.lanes[0]).shape)
        shape.insert(dim, len(run.lanes))
        if (
            run.dim is None
            and not other_users
            and user.target is aten.reshape.default
            and size_key(val(user).shape) == size_key(shape)
            and is_contiguous(val(user))
        ):
            # This is how stack decomposes.
            old, new = user, self._along(run, emit, dim)
        else:
            new, is_written = self._joined(run, emit, dim)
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


def can_rewrite(graph: Graph) -> bool:
    # As fallbacks the new ops would run in ATen, which lacks some of them.
    return not (config.fallback_by_default or has_lowering_pattern(graph))


def simplify_split_cat(graph: Graph) -> None:
    """Needs a topologically sorted graph, and keeps it so."""
    if can_rewrite(graph):
        CatSimplifier(graph).simplify_all()
