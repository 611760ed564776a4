# Owner(s): ["module: inductor"]


import itertools

import torch
from torch.testing._internal.common_utils import run_tests, TestCase


DTYPES = torch.int32, torch.half, torch.bfloat16, torch.float, torch.double


class TestLdexpPromotesDtypes(TestCase):
    def check(self, pairs):
        def function(pairs):
            return [torch.ldexp(x, n) for x, n in pairs]

        self.assertEqual(
            torch.compile(function, fullgraph=True)(pairs), function(pairs)
        )

    def test_matches_eager(self):
        x, n = torch.tensor([1.0, 0.0, -3.0] * 7), torch.tensor([2.0, 0.0, -3.0] * 7)
        pairs = [(x.to(a), n.to(b)) for a, b in itertools.product(DTYPES, DTYPES)]
        pairs += [
            (x.half(), n * 9),
            (x.half(), n[0].clone()),
            (x[0].double(), n.half()),
            (x.int(), n[0].double()),
            (x[:3, None].half(), n.clone()),
        ]
        self.check(pairs)


if __name__ == "__main__":
    run_tests()
