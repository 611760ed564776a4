"""Runs of pieces in a cat, for the opt-in post-grad patterns in split_cat.py."""

import itertools

from torch.fx import Node

from .elide_copies import can_alias
from .split_cat_pieces import (
    cat_args,
    Emitter,
    Piece,
    PieceFinder,
    replace_and_erase,
    same_layout,
    val,
)


def _is_adjacent(first: Piece | None, second: Piece | None) -> bool:
    return (
        first is not None
        and second is not None
        and first.is_sibling(second)
        and first.stop == second.start
    )


def covers_base(pieces: list[Piece | None]) -> bool:
    first, last = pieces[0], pieces[-1]
    return (
        first is not None
        and last is not None
        and all(itertools.starmap(_is_adjacent, itertools.pairwise(pieces)))
        and (first.start, last.stop) == (0, val(first.base).shape[first.dim])
    )


def replace_with_view(cat: Node, view: Node, emit: Emitter) -> None:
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
            if stop - start >= max(2, threshold) or covers_base(pieces[start:stop]):
                parts.append(emit.slice(first.base, dim, first.start, last.stop))
                continue
        parts += inputs[start:stop]
    if len(parts) == len(inputs):
        return False
    replace_and_erase(cat, emit.cat_like(parts, dim, cat))
    return True
