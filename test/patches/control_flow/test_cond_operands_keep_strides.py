# Owner(s): ["module: inductor"]
from helpers import package

import torch
from torch._inductor import config
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 3, dilation=2)

    def forward(self, x):
        features = self.conv(x)
        return torch.cond(x.sum() > 0, lambda y: y + 1, lambda y: y * 2, (features,))


class TestCondOperandsKeepStrides(TestCase):
    @torch.no_grad()
    @config.patch(force_layout_optimization=True)
    def test_output_of_a_convolution(self):
        model, x = Model(), torch.rand(2, 3, 8, 8)
        compiled = package(export(model, (x,)))
        self.assertEqual((compiled(x), compiled(-x)), (model(x), model(-x)))


if __name__ == "__main__":
    run_tests()
