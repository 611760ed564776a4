from harness import (
    large,
    OTHER,
    perceptron,
    program,
    run_exported,
    X,
)

from programs.calls import run_batched
from torch import nn
from torch.export import export, unflatten


@program("export", "unflatten_checks_guards")
def unflatten_dict_arguments():
    return run_batched(unflatten)


@program("export", "unflattened_module_exports_again")
def export_unflattened_module():
    return run_exported(unflatten(export(perceptron(), (X,))))


@program(
    "steps",
    "unflatten_tells_views_apart",
    "unflatten_copies_views_as_views",
)
def unflatten_views_of_flat_buffer():
    flat, linear = large(), nn.Linear(4, 4)
    linear.weight, linear.bias = nn.Parameter(flat[:4]), nn.Parameter(flat[4])
    ep = export(linear, (X,))
    return lambda: ((module := unflatten(ep))(OTHER), module)
