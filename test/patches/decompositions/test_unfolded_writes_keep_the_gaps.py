# Owner(s): ["oncall: export"]

from helpers import Variadic

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


def patches(x):
    y = x.clone()
    windows = y.unfold(0, 1, 2).unfold(1, 2, 3)
    windows[0].mul_(2)
    y[1] += 1
    windows.add_(1)
    return y


def matrix():
    return torch.arange(1.0, 19.0).view(3, 6)


class TestUnfoldedWritesKeepTheGaps(TestCase):
    def check(self, function):
        ep = export(Variadic(function), (matrix(),)).run_decompositions()
        x, expected = matrix(), matrix()
        self.assertEqual((ep.module()(x), x), (function(expected), expected))
        return {node.target for node in ep.graph.nodes}

    def test_gaps_and_tail_of_an_input(self):
        for window in ((1, 3), (2, 3), (4, 4), (1, 5)):
            self.check(lambda x, window=window: x.unfold(-1, *window).mul_(2) + 1)

    def test_views_of_nested_windows(self):
        self.check(patches)

    def test_nothing_is_added_without_a_write_or_gaps(self):
        def function(x):
            return x.unfold(1, 1, 3) + 1, x.unfold(1, 2, 2).mul_(2) + 1

        self.assertNotIn(torch.ops.aten.where.self, self.check(function))

    def test_compiled_gradient(self):
        results = []
        for function in (patches, torch.compile(patches, backend="aot_eager")):
            x = matrix().requires_grad_()
            y = function(x)
            results.append((y, torch.autograd.grad(y.square().sum(), x)))
        self.assertEqual(*results)


if __name__ == "__main__":
    run_tests()
