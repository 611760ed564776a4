# Owner(s): ["module: fx"]


from helpers import Function

import torch
from torch.export import Dim, export
from torch.fx import symbolic_trace
from torch.testing._internal.common_utils import run_tests, TestCase


def exported(function):
    return export(
        Function(function), (torch.ones(4),), dynamic_shapes=({0: Dim.AUTO},)
    ).module()


class TestNegativeBaseKeepsSign(TestCase):
    def test_power_of_a_size(self):
        module = exported(lambda x: x + (-3) ** x.shape[0])
        for n in (4, 5):
            self.assertEqual(module(torch.zeros(n)), torch.full((n,), (-3.0) ** n))

    def test_symbolic_trace(self):
        gm = symbolic_trace(lambda x: ((-2) ** x, (-0.5) ** x, x**-2, 2**x))
        self.assertEqual(gm(2), (4, 0.25, 0.25, 4))

    def test_branch_on_the_sign(self):
        for base in (-1, -2):
            module = exported(
                lambda x, base=base: x + 1 if base ** x.shape[0] > 0 else x
            )
            self.assertEqual(module(torch.zeros(6)), torch.ones(6))
            with self.assertRaisesRegex(AssertionError, "Guard failed"):
                module(torch.zeros(5))


if __name__ == "__main__":
    run_tests()
