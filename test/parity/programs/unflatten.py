from harness import (
    large,
    Model,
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


@program("export", "preserved_module_may_have_aliases", "unflatten_keeps_calls_apart")
def unflatten_preserved_module_called_twice():
    layers = perceptron()
    model = Model(lambda self, x: self.a(self.a(x)) + self.b(x), a=layers, b=layers)

    def step():
        ep = export(model, (X,), preserve_module_call_signature=("a",))
        return (module := unflatten(ep))(OTHER), module

    return step
