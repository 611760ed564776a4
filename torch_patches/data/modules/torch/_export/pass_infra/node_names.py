from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext

from torch.fx import Graph, GraphModule, Node


def _module_path(node: Node) -> list[str]:
    stack = node.meta.get("nn_module_stack") or {}
    return [key for key, (name, _) in stack.items() if name]


def _crosses_modules(node: Node | None) -> bool:
    return node is not None and any(
        _module_path(user) != _module_path(node) for user in node.users
    )


class NodeNames:
    """Follows named values through passes, to the nodes that hold them in the end.

    It travels with a graph module as a replace hook, which tells it of edits in
    place. A retracing pass hands it on to the module that it builds.
    """

    def __init__(self, current: dict[str, str]) -> None:
        self._current = current
        self._replaced: dict[str, str] = {}

    def __call__(self, old: Node, new: str, user: Node) -> None:
        self._replaced[old.name] = new

    def in_graph(self, graph: Graph) -> dict[str, str]:
        """The name in ``graph`` of each value that is followed."""
        nodes = {node.name: node for node in graph.nodes}

        def follow(start: str) -> str:
            name, replaced = start, dict(self._replaced)
            # A node that still passes from one module to another has been replaced
            # for some users only.
            while name in replaced and not _crosses_modules(nodes.get(name)):
                name = replaced.pop(name)
            return name if name in nodes else start

        return {original: follow(name) for original, name in self._current.items()}

    @staticmethod
    def of(module: GraphModule) -> "list[NodeNames]":
        return [hook for hook in module._replace_hooks if isinstance(hook, NodeNames)]

    @staticmethod
    def hand_on(old: GraphModule, new: GraphModule, nodes: dict[str, Node]) -> None:
        """``nodes`` gives the node of ``new`` that stands for each name in ``old``."""
        for names in NodeNames.of(old):
            current = {
                original: nodes[name].name if name in nodes else name
                for original, name in names.in_graph(old.graph).items()
            }
            new._register_replace_node_hook(NodeNames(current))

    @staticmethod
    @contextmanager
    def follow(module: GraphModule, names: Iterable[str]) -> "Iterator[NodeNames]":
        hook = NodeNames({name: name for name in names})
        with module._set_replace_hook(hook) if hook._current else nullcontext():
            yield hook

    def finish(self, result: GraphModule) -> dict[str, str]:
        """The names in ``result``, which the passes returned, and stop following."""
        handed_on = NodeNames.of(result)
        if handed_on:
            result._unregister_replace_node_hook(handed_on[-1])
        return (handed_on[-1] if handed_on else self).in_graph(result.graph)
