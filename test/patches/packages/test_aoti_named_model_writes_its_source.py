# Owner(s): ["module: inductor"]

from helpers import sources

import torch
from torch.testing._internal.common_utils import run_tests, TestCase


class TestAotiNamedModelWritesItsSource(TestCase):
    def test_same_graph_with_other_sizes(self):
        first = sources("tower", torch.nn.ReLU(), torch.randn(1237))
        second = sources("tower", torch.nn.ReLU(), torch.randn(4567))
        self.assertIn("1237", first)
        self.assertTrue("4567" in second and "1237" not in second)


if __name__ == "__main__":
    run_tests()
