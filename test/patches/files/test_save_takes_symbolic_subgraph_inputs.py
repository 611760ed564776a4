# Owner(s): ["oncall: export"]

from helpers import Function, save_and_load

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class TestSaveTakesSymbolicSubgraphInputs(TestCase):
    def check(self, function):
        shapes = ({0: Dim.DYNAMIC},)
        ep = export(Function(function), (torch.ones(5),), dynamic_shapes=shapes)
        loaded, x = save_and_load(ep), torch.randn(8)
        for program in (loaded, save_and_load(loaded.run_decompositions({}))):
            self.assertEqual(program.module()(x), function(x))

    def test_symbolic_float_and_bool_enter_a_subgraph(self):
        def function(x):
            n = x.shape[0]
            ratio, is_long = n / 2, n > 6
            y = x * ratio * torch.sym_ite(is_long, n, 2 * n)
            with torch.no_grad():
                return y * ratio + torch.sym_ite(is_long, 3 * n, n)

        self.check(function)


if __name__ == "__main__":
    run_tests()
