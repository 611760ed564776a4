# Owner(s): ["module: fx"]
import math

import sympy

import torch
from torch.export import Dim, export
from torch.fx.experimental.symbolic_shapes import ShapeEnv, statically_known_true
from torch.testing._internal.common_utils import run_tests, TestCase
from torch.utils._sympy.functions import FloorDiv


class Branch(torch.nn.Module):
    def __init__(self, condition):
        super().__init__()
        self.condition = condition

    def forward(self, x):
        return x + 1 if self.condition(x.shape[0]) else x - 1


class TestNegativeQuotientsRoundAsPython(TestCase):
    def check(self, condition):
        """The program takes exactly those lengths for which its branch is right."""
        model = Branch(condition)
        ep = export(model, (torch.ones(12),), dynamic_shapes=({0: Dim.AUTO},))
        module = ep.module()
        for n in range(2, 20):
            if condition(n) == condition(12):
                self.assertEqual(module(torch.ones(n)), model(torch.ones(n)))
            else:
                self.assertRaises(AssertionError, module, torch.ones(n))

    def test_nested_floor_division(self):
        self.check(lambda n: n // 2 // -3 % 2 == 0)

    def test_divisor_that_is_negative_for_some_sizes(self):
        n = sympy.Symbol("n", integer=True, positive=True)
        quotient = FloorDiv(FloorDiv(n, 2), n - 7)
        for size in (2, 3, 5, 9, 12):
            self.assertEqual(int(quotient.subs(n, size)), size // 2 // (size - 7))

    def test_truncation(self):
        self.check(lambda n: math.trunc((5 - n) / 4) >= -1)

    def test_positive_divisors_are_still_joined(self):
        a = sympy.Symbol("a", integer=True)
        b = sympy.Symbol("b", integer=True, positive=True)
        self.assertTrue(FloorDiv(FloorDiv(a, 2), b) == FloorDiv(a, 2 * b))

    def test_divisor_that_was_read_from_a_tensor(self):
        env = ShapeEnv()
        a, c = env.create_unbacked_symint(), env.create_unbacked_symint()
        values = {a.node.expr: 7, c.node.expr: -3}
        self.assertEqual(int((a // 2 // c).node.expr.subs(values)), 7 // 2 // -3)
        torch._check(c > 0)
        self.assertTrue(statically_known_true(a // 2 // c == a // (2 * c)))


if __name__ == "__main__":
    run_tests()
