# Owner(s): ["module: inductor"]
import math

from helpers import package

import torch
from torch.testing._internal.common_utils import run_tests, TestCase


class Model(torch.nn.Module):
    def forward(self, x, temperature, fill, *, mode):
        y = x / temperature
        return y.masked_fill(y < 0, fill) if mode == "mask" else y


class TestAotiChecksConstantArguments(TestCase):
    def test_other_values_are_refused(self):
        x, args = torch.randn(4), (2.0, math.nan)
        compiled = package(torch.export.export(Model(), (x, *args), {"mode": "mask"}))
        expected = Model()(x, *args, mode="mask")
        self.assertEqual(compiled(x, 2, math.nan, mode="mask"), expected)
        self.assertEqual(compiled(x, mode="mask"), expected)
        with self.assertRaisesRegex(RuntimeError, r"args\[1\] is 0.5, but .* for 2.0"):
            compiled(x, 0.5, math.nan, mode="mask")
        with self.assertRaisesRegex(RuntimeError, r"args\[2\] is 0.0"):
            compiled(x, 2.0, 0.0, mode="mask")
        with self.assertRaisesRegex(RuntimeError, r"kwargs\['mode'\] is 'plain'"):
            compiled(x, *args, mode="plain")


if __name__ == "__main__":
    run_tests()
