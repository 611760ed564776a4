# Owner(s): ["oncall: export"]
import math

from helpers import Function, package, save_and_load

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


INPUTS = [torch.tensor([1.0, value]) for value in (2.0, math.inf, math.nan)]


def zero_if_nan(x):
    total = x.sum().item()
    return torch.cond(total != total, torch.zeros_like, torch.neg, (x,))


def checked(x):
    total = x.sum().item()
    torch._check(total == total)
    return -x


class TestNanDiffersFromItself(TestCase):
    def test_branch_is_not_folded(self):
        def function(x):
            total = x.sum().item()
            return torch.zeros_like(x) if total != total else -x

        for strict in (False, True):
            with self.assertRaisesRegex(RuntimeError, "data-dependent"):
                export(Function(function), (INPUTS[0],), strict=strict)

    def test_cond(self):
        for strict in (False, True):
            ep = export(Function(zero_if_nan), (INPUTS[0],), strict=strict)
            for step in (ep, ep.run_decompositions(), save_and_load(ep)):
                for x in INPUTS:
                    expected = -x if x[1] > 0 else torch.zeros(2)
                    self.assertEqual(step.module()(x), expected)

    def test_other_comparisons_inside_cond(self):
        def function(x):
            def side(y):
                return y * (y.sum().item() > 0)

            return torch.cond(x[0] > 0, side, torch.neg, (x,))

        for strict in (False, True):
            program = export(Function(function), (INPUTS[0],), strict=strict).module()
            self.assertEqual(program(INPUTS[0]), INPUTS[0])

    def test_assertion(self):
        ep = export(Function(checked), (INPUTS[0],))
        strict = export(Function(checked), (INPUTS[0],), strict=True)
        steps = ep, ep.run_decompositions(), strict
        for program in (package(ep), *(step.module() for step in steps)):
            self.assertEqual(program(INPUTS[1]), -INPUTS[1])
            self.assertRaises(RuntimeError, program, INPUTS[2])

    def test_other_numbers_equal_themselves(self):
        def function(x):
            count, positive = (x > 0).sum().item(), x.sum().item() > 0
            total = x.sum().item()
            same = count == count and positive == positive and total / 2 == total / 2
            return -x if same else x

        program = export(Function(function), (INPUTS[0],)).module()
        self.assertEqual(program(INPUTS[1]), -INPUTS[1])


if __name__ == "__main__":
    run_tests()
