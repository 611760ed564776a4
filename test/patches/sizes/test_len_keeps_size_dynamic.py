# Owner(s): ["oncall: export"]
import builtins

from helpers import Function

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


BATCH = ({0: Dim("batch")},)


class TestLenKeepsSizeDynamic(TestCase):
    def assert_follows(self, f):
        ep = export(Function(f), (torch.randn(4, 3),), dynamic_shapes=BATCH)
        for rows in (1, 2, 7):
            x = torch.linspace(-1, 1, rows * 3).view(rows, 3)
            self.assertEqual(ep.module()(x), f(x))

    def test_dynamic_size(self):
        self.assert_follows(lambda x: x.reshape(len(x), -1) / sum(map(len, [x, x.T])))

    def test_data_dependent_size(self):
        self.assert_follows(lambda x: torch.zeros(len(x[x > 0]), len(x.shape)))

    def test_beside_and_inside_control_flow(self):
        def f(x):
            y = torch.cond(x.sum() > 0, lambda x: x * len(x), torch.sin, (x,))
            return y + len(x)

        self.assert_follows(f)

    def test_automatic_size_is_an_int(self):
        model, x = Function(lambda x: x * {4: 2}[len(x)]), torch.ones(4)
        ep = export(model, (x,), dynamic_shapes=({0: Dim.AUTO},))
        self.assertEqual(ep.module()(x), x * 2)

    def test_errors_are_pythons_and_leave_the_builtin(self):
        before = builtins.len
        for f in (lambda x: len(x.sum()), lambda x: len(3)):
            with self.assertRaisesRegex(TypeError, "len\\(\\)"):
                export(Function(f), (torch.ones(2),))
        self.assertIs(builtins.len, before)


if __name__ == "__main__":
    run_tests()
