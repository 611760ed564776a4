from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.node import map_arg
from torch.fx.passes import _fake_values, fake_tensor_prop


__all__ = ["FakeTensorProp"]


def _nodes(gm: torch.nn.Module) -> list[Node]:
    graphs = (m.graph for m in gm.modules() if isinstance(m, GraphModule))
    return [node for graph in graphs for node in graph.nodes]


def _subgraph(node: Node) -> GraphModule | None:
    if node.op != "get_attr":
        return None
    attr = torch.fx.graph_module._get_attr(node.graph.owning_module, node.target)
    return attr if isinstance(attr, GraphModule) else None


def _lacks_value(node: Node) -> bool:
    if "val" in node.meta or node.op == "output":
        return False
    if node.op == "call_module":
        return node.target != "_guards_fn"
    if node.op == "placeholder":
        return bool(node.users)
    return _subgraph(node) is None


def _must_run(node: Node) -> bool:
    subgraphs = filter(None, map(_subgraph, node.all_input_nodes))
    return _lacks_value(node) or any(
        _lacks_value(inner) for subgraph in subgraphs for inner in _nodes(subgraph)
    )


class _MissingValueProp(fake_tensor_prop.FakeTensorProp):
    """Runs only the nodes that have no value, on the values of their inputs."""

    def run_node(self, n: Node) -> Any:
        if _must_run(n) or n.op == "output" or _subgraph(n) is not None:
            return super().run_node(n)
        if n.op == "placeholder":
            next(self.args_iter, None)
        value = n.meta.get("val")
        if any(_must_run(user) for user in n.users):
            return _fake_values.scratch_inputs(value)
        return value


class FakeTensorProp:
    """Give every node of a graph, and of its subgraphs, ``val`` and ``example_value``.

    Export records fake values as ``val``, and Dynamo as ``example_value``. After
    :meth:`run`, both name the same value, so that a pass written for either kind
    of graph can read it. It is None for a node with no value, such as a subgraph.
    """

    def __init__(self, module: GraphModule) -> None:
        self.module = module

    def run(self, *args: Any) -> Any:
        """Fill in the values, and return those of the graph's outputs.

        Without ``args``, values that nodes already have are kept and only the
        missing ones are computed. With ``args``, real or fake, all are computed.
        """
        nodes = _nodes(self.module)
        for node in nodes:
            if "val" not in node.meta and "example_value" in node.meta:
                node.meta["val"] = node.meta["example_value"]

        if args:
            self._propagate(fake_tensor_prop.FakeTensorProp, args)
        elif any(_lacks_value(node) for node in nodes):
            self._propagate(_MissingValueProp, self._recorded_inputs())

        for node in nodes:
            if node.op == "output":
                node.meta["val"] = map_arg(node.args[0], lambda n: n.meta["val"])
            node.meta["example_value"] = node.meta.setdefault("val", None)
        return self.module.graph.output_node().meta["val"]

    def _recorded_inputs(self) -> list[Any]:
        placeholders = self.module.graph.find_nodes(op="placeholder")
        if unknown := [node.name for node in placeholders if _lacks_value(node)]:
            raise ValueError(
                f"The inputs {unknown} have no recorded value. "
                "Pass example inputs to FakeTensorProp.run()."
            )
        return [node.meta.get("val") for node in placeholders]

    def _propagate(self, prop: Any, args: Any) -> None:
        mode = (
            torch._guards.detect_fake_mode(args)
            or _fake_values.recorded_fake_mode(self.module)
            or FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)
        )

        def to_fake(tensor: torch.Tensor) -> torch.Tensor:
            if _fake_values.is_fake(tensor):
                return tensor
            return mode.from_tensor(tensor, static_shapes=True)

        args = torch.utils._pytree.tree_map_only(torch.Tensor, to_fake, args)
        with _fake_values.accepting_real_tensors(mode), enable_python_dispatcher():
            with torch.no_grad():
                prop(self.module, mode).propagate_dont_convert_inputs(*args)
