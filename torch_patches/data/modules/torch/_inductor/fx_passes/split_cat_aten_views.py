"""The rewrite behind move_view_after_cat_aten_pass."""

import math

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._ordered_set import OrderedSet

from .split_cat_aten_rewrite import covers_base, replace_with_view
from .split_cat_pieces import cat_args, Emitter, PieceFinder, size_key, val


aten = torch.ops.aten


def merge_reshaped_pieces(cat: Node) -> bool:
    """Replace the cat of all pieces of a tensor, each reshaped, with one reshape."""
    if (args := cat_args(cat)) is None:
        return False
    inputs, dim = args
    if any(node.target is not aten.reshape.default for node in inputs):
        return False
    piece_of = PieceFinder()
    pieces = [piece_of(node.all_input_nodes[0]) for node in inputs]
    if (first := pieces[0]) is None or not covers_base(pieces):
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
    replace_with_view(cat, node, emit)
    return True
