# Owner(s): ["oncall: export"]
"""Reported faults that the series leaves as they are. Each test states what is right."""

import unittest

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class TestOpenReports(TestCase):
    # https://github.com/pytorch/pytorch/issues/198102
    # The inverse of unfold, in C++, starts from zeros and not from the base.
    @unittest.expectedFailure
    def test_write_through_unfold_keeps_the_gaps(self):
        def double_every_third(x):
            y = x.clone()
            y.unfold(0, 1, 3).mul_(2)
            return y

        x = torch.arange(1.0, 7.0)
        ep = export(Function(double_every_third), (x,)).run_decompositions()
        self.assertEqual(ep.module()(x), double_every_third(x))

    # https://github.com/pytorch/pytorch/issues/133512
    # The generated C++ kernels of functionalization give a written tensor new strides.
    @unittest.expectedFailure
    def test_written_input_keeps_its_strides(self):
        def every_other():
            return torch.arange(8.0)[::2]

        model = Function(lambda x: torch.as_strided_copy(x.neg_(), (2,), (2,)))
        ep = export(model, (every_other(),)).run_decompositions()
        self.assertEqual(ep.module()(every_other()), model(every_other()))

    # https://github.com/pytorch/pytorch/issues/186381
    # The C++ binding returns before it dispatches, so there is nothing to trace.
    @unittest.expectedFailure
    def test_contiguous_serves_other_layouts(self):
        model, x = Function(lambda x: x.contiguous().view(-1)), torch.randn(3, 3)
        self.assertEqual(export(model, (x,)).module()(x.t()), model(x.t()))

    # https://github.com/pytorch/pytorch/issues/167719
    # A guard in SymInt.__str__ would fix each size that a message mentions.
    @unittest.expectedFailure
    def test_size_in_a_string_is_its_number(self):
        model, x = Function(lambda x: x * len(f"{x.shape[0]}")), torch.ones(3)
        ep = export(model, (x,), dynamic_shapes=({0: Dim.AUTO},), strict=False)
        self.assertEqual(ep.module()(x), model(x))

    # https://github.com/pytorch/pytorch/issues/137062
    # Python's int() takes nothing but an int from __int__. torch.sym_int works.
    @unittest.expectedFailure
    def test_int_of_an_item(self):
        model = Function(lambda x: torch.ones(2) * int(x.item()))
        ep = export(model, (torch.tensor(2),), strict=False)
        self.assertEqual(ep.module()(torch.tensor(3)), model(torch.tensor(3)))


if __name__ == "__main__":
    run_tests()
