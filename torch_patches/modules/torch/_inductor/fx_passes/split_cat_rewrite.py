"""
What the pre-grad patterns in split_cat.py share in order to stay sound.

A pre-grad graph is not functional. A cat or stack returns new storage with known
strides, which later code may write to or view, so its replacement must as well.
"""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch._prims_common import suggest_memory_format
from torch.fx import map_arg, Node
from torch.fx.experimental.symbolic_shapes import free_symbols

from ..pattern_matcher import get_arg_value, get_mutation_region_id, PatternMatcherPass
from . import group_batch_fusion


_IN_PLACE_VIEWS = (
    "as_strided_",
    "resize_",
    "resize_as_",
    "set_",
    "squeeze_",
    "swapaxes_",
    "swapdims_",
    "t_",
    "transpose_",
    "unsqueeze_",
)


class PreGradPatternPass(PatternMatcherPass):
    def apply(self, gm: torch.fx.GraphModule | torch.fx.Graph) -> int:
        # Example values are as the graph left them, and autograd refuses to compute
        # with a piece whose base was written to later on.
        with torch.no_grad():
            return super().apply(gm)


def _is_reshaped_in_place(node: Node) -> bool:
    value, pending = node.meta.get("example_value"), [node]
    while pending and isinstance(value, torch.Tensor):
        for user in pending.pop().users:
            if user.meta.get("example_value") is value:
                if getattr(user.target, "__name__", user.target) in _IN_PLACE_VIEWS:
                    return True
                pending.append(user)
    return False


def is_node_meta_valid(node: Node | None) -> bool:
    """
    Whether `node` has an example value that can be trusted. An op such as
    `unsqueeze_` changes the example value of the earlier node as well.
    """
    if node is None or not group_batch_fusion.is_node_meta_valid(node):
        return group_batch_fusion.is_node_meta_valid(node)
    related = [node]
    if isinstance(node.meta.get("example_value"), (list, tuple)):
        related = [*node.all_input_nodes, *node.users]
    return not any(map(_is_reshaped_in_place, related))


def _example(node: Node) -> Any:
    return node.meta["example_value"]


def call_before(
    anchor: Node, target: Callable[..., Any], *args: Any, **kwargs: Any
) -> Node:
    with anchor.graph.inserting_before(anchor):
        node = anchor.graph.call_function(target, args, kwargs)
    node.meta["example_value"] = target(
        *map_arg(args, _example), **map_arg(kwargs, _example)
    )
    return node


def canonical_dim(node: Node) -> int:
    """The non-negative dim of a split, unbind, cat or stack."""
    dim: Any = get_arg_value(node, 2 if node.target is torch.split else 1, "dim") or 0
    if dim >= 0:
        return dim
    is_join = node.target in (torch.cat, torch.stack)
    return dim + _example(node if is_join else node.all_input_nodes[0]).ndim


def can_rewrite(join: Node, source: Node) -> bool:
    """Whether the cat or stack `join` may read the input of the split `source`."""
    tensors = get_arg_value(join, 0, "tensors")
    return (
        isinstance(tensors, (list, tuple))
        and join.kwargs.get("out") is None
        and all(
            isinstance(node, Node)
            and "example_value" in node.meta
            and is_node_meta_valid(node)
            for node in (join, source, *source.all_input_nodes, *tensors)
        )
        and isinstance(get_arg_value(join, 1, "dim") or 0, int)
        # Between regions, a piece may have been resized or the grad mode switched.
        and get_mutation_region_id(join.graph, join)
        == get_mutation_region_id(join.graph, source)
    )


def replace_join(join: Node, result: Node, is_copy: bool = False) -> None:
    """Give the users of a cat or stack `result`, in storage like that of `join`."""
    layout = suggest_memory_format(_example(join))
    if not is_copy or suggest_memory_format(_example(result)) != layout:
        # After functionalization, the clone is dropped where nothing can tell.
        result = call_before(join, torch.clone, result, memory_format=layout)
    join.replace_all_uses_with(result)


class _Piece(NamedTuple):
    source: Node
    position: int
    # The shape that the piece is reshaped to on its way to the join.
    reshaped: tuple[int, ...] | None


def _sections(source: Node) -> list[Any]:
    if source.target is torch.unbind:
        return [1] * len(_example(source))
    dim = canonical_dim(source)
    return [piece.shape[dim] for piece in _example(source)]


def _read_piece(node: Node, source_op: object, through_reshape: bool) -> _Piece | None:
    reshaped = None
    if through_reshape:
        if node.target is not torch.reshape or free_symbols(_example(node).shape):
            return None
        node, reshaped = node.all_input_nodes[0], tuple(_example(node).shape)
    if node.target is not operator.getitem:
        return None
    source, position = node.args
    if not isinstance(source, Node) or source.target is not source_op:
        return None
    if not isinstance(position, int) or position < 0:
        return None
    return _Piece(source, position, reshaped)


class _RunMerger:
    def __init__(self, join: Node, pieces: Sequence[_Piece | None]) -> None:
        self.join = join
        self.dim = canonical_dim(join)
        self.sections: dict[Node, list[int]] = {}
        for source in dict.fromkeys(p.source for p in pieces if p is not None):
            # Any other input node would be a size or a dim known only at run time.
            if len(source.all_input_nodes) == 1 and can_rewrite(join, source):
                sections = _sections(source)
                if all(isinstance(size, int) for size in sections):
                    self.sections[source] = sections
        self.pieces = [p if p and p.source in self.sections else None for p in pieces]

    def _is_plain_slice(self, piece: _Piece) -> bool:
        return (
            self.join.target is torch.cat
            and piece.source.target is torch.split
            and canonical_dim(piece.source) == self.dim
        )

    def _follows(self, first: _Piece | None, second: _Piece | None) -> bool:
        if first is None or second != first._replace(position=first.position + 1):
            return False
        size, next_size = self.sections[first.source][
            first.position : first.position + 2
        ]
        return size == next_size or self._is_plain_slice(first)

    def runs(self) -> Iterator[tuple[int, int]]:
        cuts = [
            i
            for i in range(1, len(self.pieces))
            if not self._follows(self.pieces[i - 1], self.pieces[i])
        ]
        return itertools.pairwise([0, *cuts, len(self.pieces)])

    def block(self, first: _Piece, count: int) -> Node:
        """The `count` pieces from `first` on, as they lie in the join's result."""
        join, sections = self.join, self.sections[first.source]
        node, axis = first.source.all_input_nodes[0], canonical_dim(first.source)
        if count < len(sections):
            start = sum(sections[: first.position])
            length = sum(sections[first.position : first.position + count])
            node = call_before(join, torch.narrow, node, axis, start, length)
        if self._is_plain_slice(first):
            return node
        if first.source.target is torch.split:
            sizes = (count, sections[first.position])
            node = call_before(join, torch.unflatten, node, axis, sizes)
        if first.reshaped is not None:
            node, axis = call_before(join, torch.movedim, node, axis, 0), 0
            node = call_before(join, torch.reshape, node, (count, *first.reshaped))
        if axis != self.dim:
            node = call_before(join, torch.movedim, node, axis, self.dim)
        if join.target is torch.cat:
            node = call_before(join, torch.flatten, node, self.dim, self.dim + 1)
        return node


def merge_runs(
    join: Node, source_op: object, threshold: int, through_reshape: bool = False
) -> bool:
    """
    In a cat or stack, replace each run of consecutive pieces of a `source_op` (split
    or unbind) with one view, if it has all the pieces or at least `threshold`.
    """
    if not can_rewrite(join, join):
        return False
    inputs = list(get_arg_value(join, 0, "tensors"))
    merger = _RunMerger(
        join, [_read_piece(node, source_op, through_reshape) for node in inputs]
    )
    blocks: dict[int, tuple[Node, int]] = {}
    for start, stop in merger.runs():
        first, count = merger.pieces[start], stop - start
        if first is not None and (count > 1 or len(inputs) == 1):
            if count >= min(threshold, len(merger.sections[first.source])):
                blocks[start] = merger.block(first, count), stop
    if not blocks:
        return False

    parts, index = [], 0
    while index < len(inputs):
        part, stop = blocks.get(index, (inputs[index], index + 1))
        if index not in blocks and join.target is torch.stack:
            part = call_before(join, torch.unsqueeze, part, merger.dim)
        parts.append(part)
        index = stop
    if len(parts) == 1:
        replace_join(join, parts[0])
    else:
        cat = call_before(join, torch.cat, parts, dim=merger.dim)
        replace_join(join, cat, is_copy=True)

    unused = [join]
    while unused:
        node = unused.pop()
        is_view = node.target in (operator.getitem, torch.reshape, source_op)
        if not node.users and not node._erased and (node is join or is_view):
            unused.extend(node.all_input_nodes)
            node.graph.erase_node(node)
    return True
