"""
Reject a size of 1 where ``squeeze`` was traced as keeping the dimension.

Tracing takes a dynamic size to be at least 2 and records no guard, although a program
accepts 1. There the result has another rank than the rest was traced for. That does
no harm if the rank is forgotten at once, or in a graph that only returns the result.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.fx.experimental.symbolic_shapes import (
    has_free_symbols,
    has_free_unbacked_symbols,
    ShapeGuardPythonPrinter,
)


__all__ = [
    "assert_data_dependent_sizes",
    "guards_on_input_sizes",
    "note_read_of_rank",
    "sizes_that_must_not_be_one",
]

aten = torch.ops.aten
_COVARIANCES = (aten.cov, aten.corrcoef)  # of one variable, which is 0-d
_SQUEEZES = (aten.squeeze, aten.squeeze_, aten.squeeze_copy, *_COVARIANCES)
_FULL_REDUCTIONS = (aten.sum, aten.mean, aten.max, aten.min, aten.any, aten.all)
_READS_OF_RANK = (
    *(torch.Tensor.dim, torch.Tensor.size, torch.Tensor.stride, torch.Tensor.__len__),
    *(torch.Tensor.ndim.__get__, torch.Tensor.shape.__get__),
)
_RANK_WAS_READ = "rank_was_read"


def _packet(node: Node) -> object:
    return getattr(node.target, "overloadpacket", None)


def _keeps_shape(node: Node) -> bool:
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    return is_pointwise and len(node.all_input_nodes) == 1


def _forgets_rank(user: Node, operand: Node) -> bool:
    packet, rest = _packet(user), list(user.args[1:])
    return (
        (packet in (*_FULL_REDUCTIONS, aten.flatten) and not (rest or user.kwargs))
        or (packet in (aten.view, aten.reshape) and rest == [[-1]])
        or (packet is aten.index_select and user.args[0] is not operand)
    )


def _rank_shows(node: Node, harmless: Node | None) -> bool:
    return not node.users or any(
        _rank_shows(user, harmless) if _keeps_shape(user) else user is not harmless
        for user in node.users
        if not _forgets_rank(user, node)
    )


def note_read_of_rank(func: Any, args: Sequence[Any]) -> None:
    if func in _READS_OF_RANK and (mode := get_proxy_mode()) is not None:
        if (slot := get_proxy_slot(args[0], mode.tracer, None)) is not None:
            node = slot.proxy.node
            while _keeps_shape(node):
                (node,) = node.all_input_nodes
            if _packet(node) in _SQUEEZES:
                node.meta[_RANK_WAS_READ] = True


def sizes_that_must_not_be_one(
    gm: GraphModule, in_outputs: bool = True
) -> Iterator[torch.SymInt]:
    """The dynamic sizes that a squeeze would have dropped, where that would show."""
    harmless = None if in_outputs else gm.graph.output_node()
    graphs = [m.graph for m in gm.modules() if isinstance(m, GraphModule)]
    for node in (node for graph in graphs for node in graph.nodes):
        if _packet(node) not in _SQUEEZES:
            continue
        if not (_RANK_WAS_READ in node.meta or _rank_shows(node, harmless)):
            continue
        shape = getattr(node.args[0].meta.get("val"), "shape", ())
        dims = node.args[1] if len(node.args) > 1 else range(len(shape))
        if _packet(node) in _COVARIANCES:
            dims = range(len(shape) - 1)
        for dim in [dims] if isinstance(dims, int) else dims:
            if shape and isinstance(dim, int) and has_free_symbols(shape[dim]):
                yield shape[dim]


def assert_data_dependent_sizes(gm: GraphModule) -> None:
    for size in sizes_that_must_not_be_one(gm):
        if has_free_unbacked_symbols(size):
            torch._check(size != 1)


def guards_on_input_sizes(gm: GraphModule, strict: bool) -> list[str]:
    guards = []
    # Dynamo leaves no trace of a read of the rank.
    for size in sizes_that_must_not_be_one(gm, in_outputs=strict):
        env, expr = size.node.shape_env, size.node.expr
        sources = env.var_to_sources
        if has_free_unbacked_symbols(size) or not expr.free_symbols <= sources.keys():
            continue
        # A program checks a lower bound only if it is above 2.
        if expr.is_Symbol and env.var_to_range[expr].lower > 2:
            continue
        printer = ShapeGuardPythonPrinter(sources, lambda source: source.name, sources)
        guards.append(f"{printer.doprint(expr)} != 1")
    return list(dict.fromkeys(guards))
