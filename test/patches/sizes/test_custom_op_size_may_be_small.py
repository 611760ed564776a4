# Owner(s): ["oncall: export"]
import warnings

from helpers import Function

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class TestCustomOpSizeMayBeSmall(TestCase):
    def test_no_result_and_one(self):
        def fake(x):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", FutureWarning)
                return x.new_empty(torch.library.get_ctx().create_unbacked_symint())

        def f(x):
            return torch.ops.small_sizes.positive(x) * 2

        with torch.library._scoped_library("small_sizes", "DEF") as library:
            library.define("positive(Tensor x) -> Tensor")
            library.impl("positive", lambda x: x[x > 0], "CPU")
            torch.library.register_fake("small_sizes::positive", fake, lib=library)
            ep = export(Function(f), (torch.ones(3),))
            for program in (ep.module(), ep.run_decompositions().module()):
                for x in torch.tensor([[-1.0, -1, -1], [-1, 5, -1], [1, 2, 3]]):
                    self.assertEqual(program(x), f(x))


if __name__ == "__main__":
    run_tests()
