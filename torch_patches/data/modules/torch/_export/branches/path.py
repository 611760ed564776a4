"""What one run of forward recorded, cut at its branches.

Up to a branch, the paths through it have the same nodes and symbols, under the same
names. So a name stands for one value in all of them.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TYPE_CHECKING

import torch
from torch._export.branches.conditions import branch, Route
from torch._export.branches.loops import fold_loops, loop_step, outline
from torch._export.branches.values import owner
from torch._subclasses._tensor_writes import written_nodes
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.proxy_tensor import is_sym_node
from torch.fx.graph_module import _get_attr


if TYPE_CHECKING:
    import sympy


__all__ = ["Path", "Segment"]


@dataclass
class Segment:
    """What lies between two branches."""

    nodes: list[Node] = field(default_factory=list)
    # What the branch before it said of the symbols, and what was asserted in it.
    facts: list[sympy.Basic] = field(default_factory=list)
    assertions: list[sympy.Basic] = field(default_factory=list)
    end: Node | None = None


class Path:
    def __init__(self, gm: GraphModule, route: Route) -> None:
        """Takes the marks of the branches out of ``gm``."""
        self.decisions = list(route.decisions)
        self.graph = Graph()
        self.graph.output(self.graph.graph_copy(gm.graph, {}))
        self.artifact: Any = None
        reads = gm.graph.find_nodes(op="get_attr")
        self.attributes = {n.target: _get_attr(gm, n.target) for n in reads}
        for mark in [n for n in gm.graph.nodes if n.target in (branch, loop_step)]:
            gm.graph.erase_node(mark)
        gm.recompile()
        self.loops = fold_loops(self.graph, self.attributes)
        self.outputs = list(self.graph.output_node().args[0])

        self.segments = [Segment(), *(Segment(facts=facts) for facts in route.facts)]
        self.depth: dict[Node, int] = {}
        # Whether no_grad kept a node's result from requiring grad.
        self.is_detached: dict[Node, bool] = {}
        depth, grad_is_off = 0, False
        for node in list(self.graph.nodes)[:-1]:
            if node.target is branch:
                self.segments[depth].end = node
                depth += 1
                continue
            if node.target is torch._C._set_grad_enabled:
                grad_is_off = not node.args[0]
            self.segments[depth].nodes.append(node)
            self.depth[node], self.is_detached[node] = depth, grad_is_off
        seen: set[sympy.Basic] = set()
        for segment, asserted in zip(self.segments, route.asserted):
            seen.update(segment.facts)
            segment.assertions = [e for e in asserted if e not in seen]
            seen.update(asserted)

    def nodes_from(self, depth: int) -> list[Node]:
        return [node for segment in self.segments[depth:] for node in segment.nodes]

    def written_from(self, depth: int) -> list[Node]:
        """The owners of memory from before segment ``depth`` that is written later."""
        written = (w for node in self.nodes_from(depth) for w in written_nodes(node))
        owners = dict.fromkeys(map(owner, written))
        return [n for n in owners if self.depth[n] < depth or n.op == "get_attr"]

    def outline_without_loops(self) -> list[str]:
        steps = {n for mark, loop in self.loops.items() for n in (mark, *loop.nodes)}
        return outline([n for n in self.graph.nodes if n not in steps], self.attributes)

    def starts_like(self, other: Path, depth: int) -> bool:
        """Whether the two did the same up to the end of segment ``depth``."""

        def start(path: Path) -> dict[str, Node]:
            segments = path.segments[: depth + 1]
            return {n.name: n for s in segments for n in (*s.nodes, s.end) if n}

        def call(node: Node) -> str:
            return f"{node.target} {node.args} {node.kwargs}"

        own, others = start(self), start(other)
        for name, node in (own | others).items():
            if name in own and name in others:
                if call(own[name]) != call(node):
                    return False
            # The tracer drops these from a path that does not use them.
            elif not (
                is_sym_node(node) or node.target is torch.ops.aten.detach.default
            ):
                return False
        return True
