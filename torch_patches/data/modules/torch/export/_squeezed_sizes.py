"""
Reject a size of 1 where ``squeeze`` was traced as keeping the dimension.

Tracing takes a dynamic size to be at least 2 and records no guard, although a program
accepts 1. There the result has another rank than the rest was traced for.
"""

from collections.abc import Iterator

import torch
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import (
    has_free_symbols,
    has_free_unbacked_symbols,
    ShapeGuardPythonPrinter,
)


__all__ = ["assert_data_dependent_sizes", "guards_on_input_sizes"]

aten = torch.ops.aten
_SQUEEZES = (aten.squeeze, aten.squeeze_, aten.squeeze_copy)


def _kept_sizes(gm: GraphModule) -> Iterator[torch.SymInt]:
    """The dynamic sizes that a squeeze would have dropped, had they been 1."""
    graphs = [m.graph for m in gm.modules() if isinstance(m, GraphModule)]
    for node in (node for graph in graphs for node in graph.nodes):
        if getattr(node.target, "overloadpacket", None) not in _SQUEEZES:
            continue
        shape = getattr(node.args[0].meta.get("val"), "shape", ())
        dims = node.args[1] if len(node.args) > 1 else range(len(shape))
        for dim in [dims] if isinstance(dims, int) else dims:
            if shape and isinstance(dim, int) and has_free_symbols(shape[dim]):
                yield shape[dim]


def assert_data_dependent_sizes(gm: GraphModule) -> None:
    for size in _kept_sizes(gm):
        if has_free_unbacked_symbols(size):
            torch._check(size != 1)


def guards_on_input_sizes(gm: GraphModule) -> list[str]:
    guards = []
    for size in _kept_sizes(gm):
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
