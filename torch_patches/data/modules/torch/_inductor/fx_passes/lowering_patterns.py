"""What keeps a late post-grad pass from changing a graph."""

from torch.fx import Graph, GraphModule


def has_lowering_pattern(graph: Graph) -> bool:
    """
    FakeTensorUpdater raises if a change reaches what a lowering pattern has made,
    here or in a subgraph, unless that only passes its input on.
    """
    modules = graph.owning_module.modules() if graph.owning_module else ()
    graphs = [graph, *(m.graph for m in modules if isinstance(m, GraphModule))]
    return any(
        hasattr(target, "_inductor_lowering_function")
        and getattr(target, "_inductor_lowering_output_metadata_is_input", None) is None
        for target in (node.target for each in graphs for node in each.nodes)
    )
