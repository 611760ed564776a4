# Owner(s): ["oncall: export"]

from helpers import save_and_load

import torch
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, level):
        return self.function(x, level.item())


def branch(x, amount):
    return torch.cond(x.sum() > 0, lambda v: v * amount, lambda v: v + amount, (x,))


X = torch.arange(6.0).view(2, 3)


class TestControlFlowClosesOverNumbers(TestCase):
    def exported(self, function, level, **options):
        return export(Model(function), (X, torch.tensor(level)), **options)

    def test_int(self):
        program = save_and_load(
            self.exported(branch, 3).run_decompositions({})
        ).module()
        self.assertEqual(program(X, torch.tensor(5)), X * 5)
        self.assertEqual(program(-X, torch.tensor(-2)), -X - 2)

    def test_float_keeps_its_precision(self):
        x, level = X.double(), torch.tensor(0.1, dtype=torch.float64)
        for strict in (False, True):
            ep = export(Model(branch), (x, level * 3), strict=strict)
            self.assertEqual(
                save_and_load(ep).module()(x, level), x * 0.1, atol=0, rtol=0
            )

    def test_bool(self):
        program = self.exported(branch, True).module()
        self.assertEqual(program(X, torch.tensor(False)), X * 0)

    def test_int_as_a_size(self):
        def fill(x, size):
            return torch.cond(
                x.sum() > 0, lambda: torch.ones(size), lambda: torch.zeros(size), ()
            )

        program = self.exported(fill, 3).module()
        self.assertEqual(program(X, torch.tensor(5)), torch.ones(5))

    def test_float_in_nested_loops(self):
        def loops(x, amount):
            x = map_rows(lambda row: branch(row, amount), x)
            step = torch.zeros(())
            return torch.while_loop(
                lambda i, v: i < amount, lambda i, v: (i + 1, v + 1), (step, x)
            )[1]

        program = self.exported(loops, 0.5).module()
        self.assertEqual(program(X, torch.tensor(2.5)), X * 2.5 + 3)

    def test_scan(self):
        def total(x, amount):
            return scan(lambda s, row: (s + row * amount, s + 1), torch.zeros(3), x)[0]

        program = self.exported(total, 2).module()
        self.assertEqual(program(X, torch.tensor(7)), X.sum(0) * 7)


if __name__ == "__main__":
    run_tests()
