"""Merge runs of consecutive pieces among the inputs of a pre-grad cat or stack."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_symbols

from ..pattern_matcher import get_arg_value
from .split_cat_rewrite import (
    call_before,
    can_rewrite,
    canonical_dim,
    example,
    replace_join,
)


class _Piece(NamedTuple):
    source: Node
    position: int
    # The shape that the piece is reshaped to on its way to the join.
    reshaped: tuple[int, ...] | None


def _sections(source: Node) -> list[Any]:
    if source.target is torch.unbind:
        return [1] * len(example(source))
    dim = canonical_dim(source)
    return [piece.shape[dim] for piece in example(source)]


def _read_piece(node: Node, source_op: object, through_reshape: bool) -> _Piece | None:
    reshaped = None
    if through_reshape:
        if node.target is not torch.reshape or free_symbols(example(node).shape):
            return None
        node, reshaped = node.all_input_nodes[0], tuple(example(node).shape)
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
