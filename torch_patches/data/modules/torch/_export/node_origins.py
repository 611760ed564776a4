"""Finds the node of a traced module that each node of the new graph stands for."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch.fx import Graph, GraphModule, Node
from torch.fx.graph_module import _get_attr


__all__ = ["NodeOrigins"]

# Tracing inlines these, and export builds them anew around the traced operators.
_REGIONS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")
_ASSERTIONS = (
    torch.ops.aten._assert_scalar.default,
    torch.ops.aten._assert_tensor_metadata.default,
    torch.ops.aten.sym_constrain_range.default,
    torch.ops.aten.sym_constrain_range_for_size.default,
)


def _is_higher_order(node: Node, *names: str) -> bool:
    target = node.target
    return isinstance(target, torch._ops.HigherOrderOperator) and (
        not names or target.name() in names
    )


def _is_regenerated(node: Node) -> bool:
    """Whether a trace makes such a node as a by-product of running another."""
    return node.op == "call_function" and (
        node.target is operator.getitem
        or node.target in _ASSERTIONS
        or isinstance(node.meta.get("val"), torch.types.py_sym_types)
    )


def _subgraphs(node: Node) -> Iterator[tuple[Node, GraphModule]]:
    if _is_higher_order(node):
        for arg in pytree.tree_leaves(node.args):
            if isinstance(arg, Node) and arg.op == "get_attr":
                module = _get_attr(node.graph.owning_module, arg.target)
                if isinstance(module, GraphModule):
                    yield arg, module


def _operands(node: Node, subgraph: Graph) -> dict[Node, Any]:
    """The argument of ``node`` that feeds each placeholder of its subgraph."""
    graph_args = {arg for arg, _ in _subgraphs(node)}
    args = [arg for arg in pytree.tree_leaves(node.args) if arg not in graph_args]
    return dict(zip(reversed(subgraph.find_nodes(op="placeholder")), reversed(args)))


def _outputs(graph: Graph) -> list[Any]:
    return pytree.tree_leaves([node.args for node in graph.find_nodes(op="output")])


def _expression(target: Any, args: Iterable[Any]) -> tuple[Any, ...]:
    # Leaves out the message of an assertion, which mentions names.
    kept = (Node, int, float, type(None))
    return (target, *(arg for arg in args if isinstance(arg, kept)))


class NodeOrigins:
    """
    The tracer knows which old node was running when it made a new one. That is
    the origin of an ordinary operator, and of those that it decomposes into. All
    other nodes are made on the side, and are matched here by their position.

    Args:
        old_modules: the modules with a graph, in the module that was traced.
        running: for each new node, the old node that was running, if one was.
    """

    def __init__(
        self, old_modules: Iterable[Any], running: Mapping[Node, Node]
    ) -> None:
        self.nodes: dict[Node, Node | None] = {}
        self.graphs: dict[Graph, Graph] = {}
        self._running = running
        self._survivors = {
            old: new
            for new, old in reversed(list(running.items()))
            if new.target == old.target
        }
        self._callers: dict[Graph, list[Node]] = {}
        self._expressions: dict[tuple[Any, ...], list[Node]] = {}
        self._callees: dict[Node, Graph] = {}
        old_nodes = [(m, node) for m in old_modules for node in m.graph.nodes]
        for owner, old in old_nodes:
            for _, module in _subgraphs(old):
                self._callers.setdefault(module.graph, []).append(old)
            if old.op == "call_module":
                graph = getattr(_get_attr(owner, old.target), "graph", None)
                if isinstance(graph, Graph):
                    self._callers.setdefault(graph, []).append(old)
                    self._callees[old] = graph
        for _, old in old_nodes:
            if _is_regenerated(old):
                args = map(self._producer, pytree.tree_leaves(old.args))
                key = _expression(old.target, args)
                self._expressions.setdefault(key, []).append(old)

    def _producer(self, old: Any) -> Any:
        """Follow a value through the calls of submodules, which tracing inlines."""
        if not isinstance(old, Node):
            return old
        if old.op == "placeholder":
            calls = [call for call in self.callers(old.graph) if call in self._callees]
            inputs = old.graph.find_nodes(op="placeholder") if len(calls) == 1 else []
            if inputs and len(inputs) == len(calls[0].args):
                return self._producer(calls[0].args[inputs.index(old)])
        elif old in self._callees:
            results = _outputs(self._callees[old])
            return self._producer(results[0]) if len(results) == 1 else old
        elif old.target is operator.getitem and old.args[0] in self._callees:
            results, index = _outputs(self._callees[old.args[0]]), old.args[1]
            if len(results) > 1 and index in range(len(results)):
                return self._producer(results[index])
        return old

    def callers(self, old_graph: Graph) -> list[Node]:
        return self._callers.get(old_graph, [])

    def match(
        self, graph: Graph, old_graph: Graph | None, inputs: Mapping[Node, Node]
    ) -> None:
        """Match ``graph`` and its subgraphs, given the origins of its placeholders."""
        if old_graph is not None:
            self.graphs[graph] = old_graph
        for node in graph.nodes:
            if node.op == "call_function":
                self.nodes[node] = self._match_call(node)
                self._match_subgraphs(node)
            elif node.op == "output" and old_graph is not None:
                self.nodes[node] = next(iter(old_graph.find_nodes(op="output")), None)
            else:
                self.nodes[node] = inputs.get(node)

    def _match_call(self, node: Node) -> Node | None:
        if _is_higher_order(node, *_REGIONS):
            return self._match_region(node)
        running = self._running.get(node)
        if _is_regenerated(node):
            if twins := self._twins(node):
                return running if running in twins else twins[0]
            if running is not None and self._survivors.get(running, node) is not node:
                return None  # It accompanies the operator, and does not replace it.
        if running is None or running.op in ("placeholder", "get_attr", "output"):
            return None
        return running

    def _twins(self, node: Node) -> list[Node]:
        """The old nodes that apply the same function to the same values."""
        args = [
            self.nodes.get(arg) if isinstance(arg, Node) else arg
            for arg in pytree.tree_leaves(node.args)
        ]
        if node.target is operator.getitem and args[0] is not None:
            args[1:] = [self._old_index(node, args[0])]
        return self._expressions.get(_expression(node.target, args), [])

    def _old_index(self, getitem: Node, old_parent: Node) -> Any:
        parent, index = getitem.args
        if _is_higher_order(parent, *_REGIONS):
            # The order of a region's results depends on how they are used.
            (_, body), (_, old_body) = *_subgraphs(parent), *_subgraphs(old_parent)
            result = self.nodes.get(_outputs(body.graph)[index])
            old_results = _outputs(old_body.graph)
            return old_results.index(result) if result in old_results else None
        if parent.target == old_parent.target:
            return index
        if any(self._running.get(user) is old_parent for user in getitem.users):
            return None  # An intermediate value of a decomposition.
        return index - 1 if _is_higher_order(parent, "with_effects") else index

    def _match_region(self, region: Node) -> Node | None:
        for _, body in _subgraphs(region):
            for node in body.graph.nodes:
                if node.op != "call_function" or _is_regenerated(node):
                    continue
                old = self._match_call(node)
                while old is not None and (callers := self.callers(old.graph)):
                    old = callers[0]
                    if old.target is region.target:
                        return old
        return None

    def _match_subgraphs(self, node: Node) -> None:
        old = self.nodes[node]
        subgraphs = list(_subgraphs(node))
        old_subgraphs = list(_subgraphs(old)) if old is not None else []
        if old is None or len(subgraphs) != len(old_subgraphs):
            for _, module in subgraphs:
                self.match(module.graph, None, {})
            return
        for (arg, module), (old_arg, old_module) in zip(subgraphs, old_subgraphs):
            self.nodes[arg] = old_arg
            if module.graph not in self.graphs:
                inputs = self._match_inputs(
                    _operands(node, module.graph), _operands(old, old_module.graph)
                )
                self.match(module.graph, old_module.graph, inputs)

    def _match_inputs(
        self, operands: dict[Node, Any], old_operands: dict[Node, Any]
    ) -> dict[Node, Node]:
        """Pair the placeholders that are fed the same value, then the rest in order."""
        matches, unmatched = {}, dict(old_operands)
        for placeholder, operand in operands.items():
            value = self.nodes.get(operand) if isinstance(operand, Node) else None
            for old, old_operand in unmatched.items():
                if value is not None and old_operand is value:
                    matches[placeholder] = old
                    del unmatched[old]
                    break
        rest = [placeholder for placeholder in operands if placeholder not in matches]
        if len(rest) == len(unmatched):
            matches.update(zip(rest, unmatched))
        return matches
