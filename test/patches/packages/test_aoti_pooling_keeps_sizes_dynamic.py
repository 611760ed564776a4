# Owner(s): ["module: inductor"]

from helpers import package

import torch
import torch.nn.functional as F
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class Pools(torch.nn.Module):
    def forward(self, x):
        return (
            F.adaptive_avg_pool2d(x, 3),
            F.adaptive_max_pool2d(x, (2, 3)),
            F.max_pool2d(x, 3, 2, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, ceil_mode=True),
        )


class TestAotiPoolingKeepsSizesDynamic(TestCase):
    def test_other_image_sizes(self):
        model, shapes = Pools(), [{2: Dim.AUTO, 3: Dim.AUTO}]
        example = torch.randn(2, 4, 12, 15)
        program = export(model, (example,), dynamic_shapes=shapes)
        compiled = package(program)
        for size in [(12, 15), (10, 7), (22, 9), (9, 8), (21, 6)]:
            x = torch.randn(2, 4, *size)
            self.assertEqual(compiled(x), model(x))


if __name__ == "__main__":
    run_tests()
