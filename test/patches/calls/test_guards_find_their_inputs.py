# Owner(s): ["oncall: export"]
import dataclasses
import enum
import unittest

import torch
from torch.export import Dim, export, ShapesCollection
from torch.testing._internal.common_utils import run_tests, TestCase


class Side(enum.Enum):
    LEFT = 1


@dataclasses.dataclass
class Batch:
    token: torch.Tensor
    token_type: torch.Tensor


torch.export.register_dataclass(Batch, serialized_type_name="test_guards.Batch")


def by_length(x):
    return x * 2 if x.shape[0] % 4 == 0 else x * 3


class WithOptions(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, **options):
        return self.function(x, options)


class TestGuardsFindTheirInputs(TestCase):
    def check(self, function, call):
        """`call` makes the arguments from the tensor that the guard is on."""
        model, traced, shapes = WithOptions(function), torch.ones(8), ShapesCollection()
        shapes[traced] = {0: Dim.AUTO}
        module = export(model, *call(traced), dynamic_shapes=shapes).module()
        args, kwargs = call(torch.ones(12))
        self.assertEqual(module(*args, **kwargs), model(*args, **kwargs))
        args, kwargs = call(torch.ones(7))
        with self.assertRaisesRegex(AssertionError, "Guard failed: .* % 4 == 0"):
            module(*args, **kwargs)

    def test_enum_key(self):
        self.check(
            lambda x, _: by_length(x[Side.LEFT]), lambda t: (({Side.LEFT: t},), {})
        )

    @unittest.skipUnless(
        hasattr(torch.export.dynamic_shapes, "_normalize_dynamic_shapes"),
        "this torch has no dynamic shapes for **kwargs",
    )
    def test_variadic_keyword(self):
        self.check(
            lambda _, options: by_length(options["mask"]),
            lambda t: ((torch.ones(2),), {"mask": t}),
        )

    def test_field_that_starts_with_the_name_of_another(self):
        self.check(
            lambda x, _: by_length(x.token_type),
            lambda t: ((Batch(torch.ones(2), t),), {}),
        )

    def test_quotes_in_a_string(self):
        text = 'it\'s "so"'
        self.check(lambda x, _: by_length(x[0]), lambda t: (((t, text),), {}))


if __name__ == "__main__":
    run_tests()
