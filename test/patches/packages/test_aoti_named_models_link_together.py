# Owner(s): ["module: inductor"]
import re

from helpers import sources

import torch
from torch._inductor.utils import fresh_cache
from torch.testing._internal.common_utils import run_tests, TestCase


class TestAotiNamedModelsLinkTogether(TestCase):
    # Stock would take the source that another torch left under these names.
    @fresh_cache()
    def test_no_kernel_is_defined_twice(self):
        model = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Tanh())
        ranker, scorer = (
            set(re.findall(r'extern "C"\s+void\s+(\w+)\(', source))
            for source in (
                sources(name, model, torch.randn(3, 8)) for name in ("ranker", "scorer")
            )
        )
        self.assertTrue(any(name.startswith("cpp_fused") for name in ranker), ranker)
        self.assertEqual(ranker & scorer, set())


if __name__ == "__main__":
    run_tests()
