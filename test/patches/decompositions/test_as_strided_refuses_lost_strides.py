# Owner(s): ["oncall: export"]

from helpers import Variadic

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class TestAsStridedRefusesLostStrides(TestCase):
    def test_written_input_with_gaps(self):
        for read in (torch.as_strided, torch.as_strided_copy):
            model = Variadic(lambda x, read=read: read(x.neg_(), (2,), (2,)) + 1)
            ep = export(model, (torch.arange(8.0)[::2],))
            with self.assertRaisesRegex(RuntimeError, "Cannot export as_strided"):
                ep.run_decompositions()

    def test_strides_that_a_write_keeps(self):
        def function(x):
            corner = x.neg_()[1:, 1:].mul_(2)
            return x.as_strided((2,), (2,), 1) + corner.as_strided((2,), (1,))

        x = torch.arange(12.0).view(3, 4)
        ep = export(Variadic(function), (x.clone(),)).run_decompositions()
        self.assertEqual(ep.module()(x.clone()), function(x.clone()))


if __name__ == "__main__":
    run_tests()
