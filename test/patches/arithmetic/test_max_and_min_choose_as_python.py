# Owner(s): ["oncall: export"]
import itertools
import math

from helpers import Variadic

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class TestMaxAndMinChooseAsPython(TestCase):
    def exported(self, function, example):
        shapes = (({0: Dim.DYNAMIC},),)
        for strict in (False, True):
            yield lambda strict=strict: export(
                Variadic(function), (example,), dynamic_shapes=shapes, strict=strict
            )

    def check(self, function, *inputs):
        for trace in self.exported(function, inputs[0]):
            ep = trace()
            for form, x in itertools.product((ep, ep.run_decompositions()), inputs):
                self.assertEqual(form.module()(x), function(x), exact_dtype=True)

    def check_refused(self, function, example):
        for trace in self.exported(function, example):
            self.assertRaisesRegex(RuntimeError, "Cannot export max", trace)

    def test_nan_wins_only_if_it_comes_first(self):
        def function(x):
            a, b, one = x[0], x[1], torch.ones(1)
            return max(a, b), min([a, b]), one * max(0.0, a), one * min(a, 0.0)

        self.check(function, *torch.tensor([[1, 2], [math.nan, 1], [1, math.nan]]))

    def test_dtype_that_depends_on_values_is_refused(self):
        x = torch.arange(3)
        self.check_refused(lambda x: max(x.sum(), 0.5), x)
        self.check_refused(lambda x: x * min(0.5, x.sum()) + 1, x)
        self.check_refused(lambda x: max(x.sum(), x.float().mean()), x)
        self.check_refused(lambda x: x * max(x.shape[0], 4.5), x)

    def test_two_types_that_no_output_can_tell_apart(self):
        def function(x):
            count = (x > 0).sum()
            return x / max(count, 1e-6), x * max(x.shape[0], 4.5), x > min(count, 1.5)

        self.check(function, torch.ones(3), -torch.ones(6))

    def test_branch(self):
        def in_branch(choice):
            return lambda x: torch.cond(x[0] > 0, choice, torch.sum, (x,))

        inputs = torch.tensor([[1.0, 2.0], [1.0, 0.5]])
        self.check(
            in_branch(lambda x: max(x[0], x[1]) / max((x > 1).sum(), 0.5)), *inputs
        )
        self.check_refused(in_branch(lambda x: max((x > 1).sum(), 0.5)), inputs[0])

    def test_explicit_promotion_is_kept(self):
        self.check(
            lambda x: x * torch.sym_max(x.shape[0], 4.5),
            torch.arange(3),
            torch.arange(6),
        )


if __name__ == "__main__":
    run_tests()
