# Owner(s): ["oncall: export"]
from helpers import Function

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


def itself_or_five(x):
    return torch.cond(x.sum() >= 0, lambda x: x + 1, lambda x: x.new_ones(5), (x,))


class TestCondResultsMayBeShort(TestCase):
    def test_dynamic_size_of_zero_or_one(self):
        shapes = ({0: Dim("n")},)
        ep = export(Function(itself_or_five), (torch.ones(3),), dynamic_shapes=shapes)
        for program in (ep.module(), ep.run_decompositions().module()):
            for length in (0, 1, 7):
                self.assertEqual(program(torch.ones(length)), torch.ones(length) + 1)
            self.assertEqual(program(-torch.ones(1)), torch.ones(5))


if __name__ == "__main__":
    run_tests()
