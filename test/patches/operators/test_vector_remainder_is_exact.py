# Owner(s): ["module: inductor"]


import math

import torch
from torch.testing._internal.common_utils import run_tests, TestCase


class TestVectorRemainderIsExact(TestCase):
    def test_matches_eager(self):
        def function(pairs):
            return [(a % b, a % 3) for a, b in pairs]

        dividends = [0, 0.5, -7.25, 6, 4e7, -3e12, 1e20, math.inf, math.nan]
        divisors = [0, 0.1, -3, 3, 2 * math.pi, math.inf, -math.inf]
        a, b = torch.cartesian_prod(*map(torch.tensor, (dividends, divisors))).t()
        pairs = [
            (a.to(dtype).contiguous(), b.to(dtype).contiguous())
            for dtype in (torch.float, torch.double, torch.bfloat16)
        ]
        got = torch.compile(function, fullgraph=True)(pairs)
        self.assertEqual(got, function(pairs), atol=0, rtol=0)


if __name__ == "__main__":
    run_tests()
