# Owner(s): ["module: inductor"]


import math

import torch
from torch.testing._internal.common_utils import run_tests, TestCase


class TestFloorDivisionIsExact(TestCase):
    def test_matches_eager(self):
        def function(pairs, halves):
            return [(a // b, a // 0.1, 3 // b) for a, b in pairs], halves // 0.3

        dividends = [*(i / 10 for i in range(-20, 21)), math.inf, -math.inf, math.nan]
        divisors = [0, 0.1, -0.1, 0.3, 2, math.inf, -math.inf]
        values = (torch.tensor(x, dtype=torch.double) for x in (dividends, divisors))
        a, b = torch.cartesian_prod(*values).t().contiguous()
        # int16 makes the loop scalar.
        pairs = [(a, b), (a.float(), b.float()), (torch.arange(len(b)).short(), b)]
        inputs = pairs, a.bfloat16()
        got = torch.compile(function, fullgraph=True)(*inputs)
        self.assertEqual(got, function(*inputs), atol=0, rtol=0)


if __name__ == "__main__":
    run_tests()
