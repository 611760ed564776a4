# Owner(s): ["oncall: export"]

from helpers import Function, save_and_load

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class TestLoadTakesStringOutputs(TestCase):
    def check(self, function):
        shapes = ({0: Dim.DYNAMIC},)
        ep = export(Function(function), (torch.ones(5),), dynamic_shapes=shapes)
        loaded, x = save_and_load(ep), torch.randn(8)
        for program in (loaded, save_and_load(loaded.run_decompositions({}))):
            self.assertEqual(program.module()(x), function(x))

    def test_string_output(self):
        self.check(lambda x: (x + 1, "label"))


if __name__ == "__main__":
    run_tests()
