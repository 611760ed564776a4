from harness import Model, program, run_exported, saved_and_loaded, tagged, with_table

import torch
from torch import nn


@program(
    "steps",
    "save_keeps_custom_meta",
    "save_overlapping_tensors",
    "save_takes_verified_operators",
    "save_takes_compound_arguments",
    "save_takes_symbolic_subgraph_inputs",
    "load_takes_string_outputs",
    "load_returns_leaf_tensors",
    "save_drops_autograd_history",
)
def save_and_load():
    def tag_and_save(ep):
        next(iter(ep.graph.nodes)).meta["custom"] = {"quantize_to": torch.int8}
        return saved_and_loaded(tagged(ep, lambda i: {"handle": i}))

    return run_exported(with_table(), tag_and_save)


@program("steps", "save_keeps_lazy_views")
def save_a_view_of_a_weight():
    linear = nn.Linear(4, 4)
    linear.bias = nn.Parameter(linear.weight.detach()[0])
    return run_exported(linear, saved_and_loaded)


@program("export", "save_refuses_freed_storage", "load_checks_its_argument")
def saved_weights_that_are_views():
    model = Model(
        lambda self, x: x @ self.weight + self.bias,
        weight=nn.Parameter(torch.arange(24.0).view(6, 4)[2:].t()),
        bias=torch.ones(1).expand(4),
    )
    return run_exported(model, saved_and_loaded)
