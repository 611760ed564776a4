from harness import OTHER, perceptron, program, saved_and_loaded, X

from torch import nn
from torch.export import Dim, export


class Batched(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = perceptron()

    def forward(self, batch, *, scale):
        rows = batch["rows"] + batch[0]
        if rows.shape[0] % 3 == 0:
            rows = rows.view(-1, 3, 4).flip(1).flatten(0, 1)
        return {"out": self.body(rows) * scale, 1: rows}


def call(x, repeats):
    rows = x.repeat(repeats, 1)
    return ({"rows": rows, 0: rows.cos()},), {"scale": 2}


def export_batched():
    auto = {0: Dim.AUTO}
    shapes = {"batch": {"rows": auto, 0: auto}, "scale": None}
    return export(Batched(), *call(X, 2), dynamic_shapes=shapes)


def run_batched(prepare):
    def step():
        module = prepare(export_batched())
        args, kwargs = call(OTHER, 3)
        return module(*args, **kwargs), module

    return step


@program(
    "export",
    "dict_inputs_match_by_key",
    "guards_check_none_arguments",
    "guards_find_their_inputs",
    "loaded_program_keeps_guards",
    "save_keeps_dict_keys",
    may_shrink=True,  # views_regroup_dynamic_sizes saves a division.
)
def load_and_decompose_dict_arguments():
    return run_batched(lambda ep: saved_and_loaded(ep).run_decompositions().module())


@program("export", "guards_without_example_inputs")
def load_static_program_without_example_inputs():
    def step():
        ep = export(perceptron(), (X,))
        ep.example_inputs = None
        module = saved_and_loaded(ep).module()
        return module(OTHER), module

    return step


class Difference(nn.Module):
    def forward(self, a, b):
        return a - 2 * b


@program("export", "repeated_example_inputs", "dynamic_shapes_may_omit_arguments")
def one_example_for_two_named_arguments():
    rows = {0: Dim("rows")}

    def step():
        ep = export(Difference(), (X, X), dynamic_shapes={"a": rows, "b": rows})
        return ep.module()(*[OTHER[:2]] * 2), ep.graph_module

    return step
