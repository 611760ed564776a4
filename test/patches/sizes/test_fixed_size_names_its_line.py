# Owner(s): ["oncall: export"]
from helpers import Function

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


def step_by_step(x):
    total = 0
    for step in range(x.shape[0]):
        total = total + x[step]
    return total


class TestFixedSizeNamesItsLine(TestCase):
    def test_loop_over_a_dynamic_length(self):
        line = step_by_step.__code__.co_firstlineno + 2
        for dim in (Dim("length"), Dim.DYNAMIC):
            with self.assertRaisesRegex(Exception, f"line {line}, in step_by_step"):
                shapes = ({0: dim},)
                export(Function(step_by_step), (torch.ones(3),), dynamic_shapes=shapes)


if __name__ == "__main__":
    run_tests()
