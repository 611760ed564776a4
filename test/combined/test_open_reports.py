# Owner(s): ["oncall: export"]
"""Reported errors that the series leaves as they are. Each test states what is right."""

import unittest

from helpers import Function

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class TestOpenReports(TestCase):
    # https://github.com/pytorch/pytorch/issues/186381
    # The C++ binding returns before it dispatches, so there is nothing to trace.
    @unittest.expectedFailure
    def test_contiguous_serves_other_layouts(self):
        model, x = Function(lambda x: x.contiguous().view(-1)), torch.randn(3, 3)
        self.assertEqual(export(model, (x,)).module()(x.t()), model(x.t()))

    # https://github.com/pytorch/pytorch/issues/137062
    # Python's int() takes nothing but an int from __int__. torch.sym_int works.
    @unittest.expectedFailure
    def test_int_of_an_item(self):
        model = Function(lambda x: torch.ones(2) * int(x.item()))
        ep = export(model, (torch.tensor(2),), strict=False)
        self.assertEqual(ep.module()(torch.tensor(3)), model(torch.tensor(3)))


if __name__ == "__main__":
    run_tests()
