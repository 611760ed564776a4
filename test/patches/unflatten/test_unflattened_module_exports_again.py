# Owner(s): ["oncall: export"]
import unittest

import torch
from torch.export import Dim, export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Tanh())

    def forward(self, x, scale):
        return self.head(x) * scale / x.shape[0]


def call(rows, keyword=False):
    x, scale = torch.randn(rows, 4), torch.randn(rows, 1)
    return ((x,), {"scale": scale}) if keyword else ((x, scale), {})


ROWS = {0: Dim("rows", min=2, max=64)}


class TestUnflattenedModuleExportsAgain(TestCase):
    def check(self, shapes, strict=False, keyword=False):
        def inputs(rows):
            return call(rows, keyword)

        model = Model()
        nested = unflatten(export(model, *inputs(5), dynamic_shapes=(ROWS, ROWS)))
        again = export(
            nested, *inputs(5), dynamic_shapes=shapes, strict=strict
        ).module()
        args, kwargs = inputs(9)
        self.assertEqual(again(*args, **kwargs), model(*args, **kwargs))
        args, kwargs = inputs(65)
        with self.assertRaisesRegex(AssertionError, "Guard failed"):
            again(*args, **kwargs)

    def test_shapes_by_position(self):
        self.check((ROWS, ROWS))

    def test_shapes_by_name(self):
        self.check({"x": ROWS, "scale": ROWS})

    def test_shapes_for_the_variadic_signature(self):
        self.check({"args": (ROWS, ROWS)})

    @unittest.skipUnless(
        hasattr(torch.export.dynamic_shapes, "_normalize_dynamic_shapes"),
        "this torch has no dynamic shapes for **kwargs",
    )
    def test_keyword_argument(self):
        self.check({"x": ROWS, "scale": ROWS}, keyword=True)

    def test_strict(self):
        self.check((ROWS, ROWS), strict=True)

    def test_static_size_does_not_become_dynamic(self):
        nested = unflatten(export(Model(), *call(5)))
        again = export(nested, *call(5), dynamic_shapes=({0: Dim.AUTO}, {0: Dim.AUTO}))
        args, kwargs = call(9)
        with self.assertRaisesRegex(AssertionError, "Guard failed"):
            again.module()(*args, **kwargs)

    def test_unknown_name_is_refused(self):
        nested = unflatten(export(Model(), *call(5)))
        with self.assertRaisesRegex(torch._dynamo.exc.UserError, "dynamic_shapes"):
            export(nested, *call(5), dynamic_shapes={"y": None, "scale": None})

    def test_compile_still_checks_inputs(self):
        compiled = torch.compile(unflatten(export(Model(), *call(5))), backend="eager")
        args, kwargs = call(9)
        with self.assertRaisesRegex(RuntimeError, "Expected input at"):
            compiled(*args, **kwargs)


if __name__ == "__main__":
    run_tests()
