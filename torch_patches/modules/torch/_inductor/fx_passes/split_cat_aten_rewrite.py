"""The rewrites behind the opt-in post-grad patterns in split_cat.py."""

import itertools
import math

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._ordered_set import OrderedSet

from .elide_copies import can_alias
from .split_cat_pieces import (
    can_flatten,
    cat_args,
    Emitter,
    Piece,
    PieceFinder,
    replace_and_erase,
    same_layout,
    size_key,
    val,
)


aten = torch.ops.aten


def _is_adjacent(first: Piece | None, second: Piece | None) -> bool:
    return (
        first is not None
        and second is not None
        and first.is_sibling(second)
        and first.stop == second.start
    )


def _covers_base(pieces: list[Piece | None]) -> bool:
    first, last = pieces[0], pieces[-1]
    return (
        first is not None
        and last is not None
        and all(itertools.starmap(_is_adjacent, itertools.pairwise(pieces)))
        and (first.start, last.stop) == (0, val(first.base).shape[first.dim])
    )


def _replace_with_view(cat: Node, view: Node, emit: Emitter) -> None:
    if not (same_layout(val(view), val(cat)) and can_alias(cat, cat, [view])):
        view = emit.copy_like(view, cat)
    replace_and_erase(cat, view)


def merge_split_runs(cat: Node, threshold: int) -> bool:
    """Replace each run of a split's pieces that is whole or long with one slice."""
    args = cat_args(cat)
    if args is None or len(args[0]) < threshold:
        return False
    (inputs, dim), emit = args, Emitter(cat)
    pieces = list(map(PieceFinder(), inputs))
    cuts = [
        i for i in range(1, len(inputs)) if not _is_adjacent(*pieces[i - 1 : i + 1])
    ]
    parts = []
    for start, stop in itertools.pairwise([0, *cuts, len(inputs)]):
        first, last = pieces[start], pieces[stop - 1]
        if first and last and first.dim == dim and not first.squeezed:
            if stop - start >= max(2, threshold) or _covers_base(pieces[start:stop]):
                parts.append(emit.slice(first.base, dim, first.start, last.stop))
                continue
        parts += inputs[start:stop]
    if len(parts) == len(inputs):
        return False
    replace_and_erase(cat, emit.cat_like(parts, dim, cat))
    return True


def merge_selects(cat: Node) -> bool:
    """Replace the cat of all selects along a dim, on that dim, with a flatten."""
    if (args := cat_args(cat)) is None:
        return False
    inputs, dim = args
    pieces = list(map(PieceFinder(), inputs))
    first = pieces[0]
    if first is None or not first.squeezed or first.dim != dim:
        return False
    if not _covers_base(pieces) or not can_flatten(val(first.base), dim):
        return False
    emit = Emitter(cat)
    _replace_with_view(cat, emit.flatten(first.base, dim), emit)
    return True


def merge_reshaped_pieces(cat: Node) -> bool:
    """Replace the cat of all pieces of a tensor, each reshaped, with one reshape."""
    if (args := cat_args(cat)) is None:
        return False
    inputs, dim = args
    if any(node.target is not aten.reshape.default for node in inputs):
        return False
    piece_of = PieceFinder()
    pieces = [piece_of(node.all_input_nodes[0]) for node in inputs]
    if (first := pieces[0]) is None or not _covers_base(pieces):
        return False

    emit, node = Emitter(cat), first.base
    outer = math.prod(val(node).shape[: first.dim])
    sizes = list(inputs[0].args[1])  # type: ignore[arg-type]
    if statically_known_true(outer == math.prod(val(cat).shape[:dim])):
        # Split and cat cut the elements, in row-major order, at the same places.
        if not isinstance(val(cat).shape[dim], int):
            return False
        sizes[dim] = val(cat).shape[dim]
        node = emit.reshape(node, sizes)
    elif len(OrderedSet(size_key(val(n).shape) for n in inputs)) == 1:
        node = emit.movedim(emit.unflatten(node, first.dim, len(inputs)), first.dim, 0)
        node = emit.reshape(node, [len(inputs), *sizes])
        node = emit.flatten(emit.movedim(node, 0, dim), dim)
    else:
        return False
    _replace_with_view(cat, node, emit)
    return True


def restacks_whole_tensor(cat: Node, base: Node, dim: int) -> bool:
    """Whether `cat`, of unsqueezed selects of `base` along `dim`, can be `base`."""
    if any(
        node.kwargs.get("dim", node.args[-1]) != dim for node in cat.all_input_nodes
    ):
        return False
    # A batch fusion leaves some of its nodes without a value, and selects all of each.
    if val(cat) is not None and val(base) is not None:
        if size_key(val(cat).shape) != size_key(val(base).shape):
            return False
        if not same_layout(val(cat), val(base)):
            return False
    return can_alias(cat, cat, [base])
