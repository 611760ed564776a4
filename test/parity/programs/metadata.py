import copy

from harness import (
    large,
    Model,
    OTHER,
    perceptron,
    program,
    tagged,
    with_table,
    X,
)

import torch
from torch import nn
from torch.export import export, unflatten


@program("steps", "copies_own_custom_meta", "graph_copy_keeps_placeholder_names")
def copy_with_objects_in_tags():
    owner = nn.Linear(4, 4)
    gm = tagged(export(perceptron(), (X,)), lambda i: {"owner": owner}).graph_module

    def step():
        graph = torch.fx.Graph()
        graph.output(graph.graph_copy(gm.graph, {}))
        copied = copy.deepcopy(gm)
        tags = [n.meta.get("custom", {}) for n in (*graph.nodes, *copied.graph.nodes)]
        return [tag.get("owner") is owner for tag in tags], copied

    return step


@program("steps", "retrace_keeps_custom_meta", "copies_own_custom_meta")
def decompose_with_tensor_in_tags():
    statistics = large()
    ep = tagged(export(perceptron(), (X,)), lambda i: {"statistics": statistics})

    def step():
        decomposed = ep.run_decompositions()
        return decomposed.module()(OTHER), decomposed.graph_module

    return step


@program(
    "steps",
    "unflatten_and_module_copy_the_program",
    "unflatten_keeps_custom_meta",
    "unflatten_places_generated_nodes",
)
def unflatten_shared_module():
    model = Model(lambda m, x: m.act(m.act(m.inner(x)) + 1), inner=with_table())
    model.act = nn.Sigmoid()
    ep = tagged(export(model, (X,)), lambda i: {"handle": i})

    def step():
        module = unflatten(ep)
        return [module(OTHER), [name for name, _ in module.named_modules()]], module

    return step
