# Owner(s): ["oncall: export"]
import itertools

from helpers import save_and_load

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class Masked(torch.nn.Module):
    def forward(self, x, mask, count, unused):
        return x * count if mask is None else x * mask


class TestGuardsCheckNoneArguments(TestCase):
    def test_mask_that_was_none_at_export(self):
        x = torch.ones(2)
        for strict, unused in itertools.product((False, True), (True, 0.5, "a", x + 1)):
            ep = export(Masked(), (x, None, 3, unused), strict=strict)
            for form in (ep, ep.run_decompositions(), save_and_load(ep)):
                module = form.module()
                self.assertEqual(module(x, None, 3, unused), x * 3)
                with self.assertRaisesRegex(AssertionError, "mask is None"):
                    module(x, torch.zeros(2), 3, unused)


if __name__ == "__main__":
    run_tests()
