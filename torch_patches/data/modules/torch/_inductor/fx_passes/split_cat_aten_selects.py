"""The rewrite behind select_cat_aten_pass."""

from torch.fx import Node

from .split_cat_aten_rewrite import covers_base, replace_with_view
from .split_cat_pieces import can_flatten, cat_args, Emitter, PieceFinder, val


def merge_selects(cat: Node) -> bool:
    """Replace the cat of all selects along a dim, on that dim, with a flatten."""
    if (args := cat_args(cat)) is None:
        return False
    inputs, dim = args
    pieces = list(map(PieceFinder(), inputs))
    first = pieces[0]
    if first is None or not first.squeezed or first.dim != dim:
        return False
    if not covers_base(pieces) or not can_flatten(val(first.base), dim):
        return False
    emit = Emitter(cat)
    replace_with_view(cat, emit.flatten(first.base, dim), emit)
    return True
