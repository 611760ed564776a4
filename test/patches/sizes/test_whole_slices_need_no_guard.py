# Owner(s): ["oncall: export"]

from helpers import SizeChecks, Variadic

import torch
from torch.testing._internal.common_utils import run_tests, TestCase


class TestWholeSlicesNeedNoGuard(SizeChecks, TestCase):
    def test_canvas_of_the_larger_size(self):
        def overlay(a, b):
            canvas = a.new_zeros([max(m, n) for m, n in zip(a.shape, b.shape)])
            canvas[: a.shape[0], : a.shape[1]] = a
            canvas[: b.shape[0], : b.shape[1]] += b
            return canvas

        calls = [(3, 7), (5, 4)], [(6, 3), (4, 8)], [(5, 5), (5, 5)]
        self.check(overlay, [[0, 1], [0, 1]], *calls)

    def test_common_part(self):
        def product(a, b):
            n = torch.sym_min(a.shape[1], b.shape[1])
            return a[:, :n].double() * b[:, :n].clone().sin()

        calls = [(2, 7), (2, 4)], [(2, 3), (2, 8)], [(2, 5), (2, 5)]
        self.check(product, [[1], [1]], *calls)

    def test_part_that_is_empty_in_the_example(self):
        def padded(a, b):
            n = max(a.shape[1], b.shape[1])
            return torch.cat([a, a.new_zeros(2, n - a.shape[1])], 1)

        shapes = (({1: torch.export.Dim.DYNAMIC},) * 2,)
        example = torch.randn(2, 7), torch.randn(2, 4)
        ep = torch.export.export(Variadic(padded), example, dynamic_shapes=shapes)
        for inputs in (example, example[::-1]):
            self.assertEqual(ep.module()(*inputs), padded(*inputs))

    def test_contiguous_keeps_its_guard_after_a_copy(self):
        def function(x):
            y = x.clone()
            part = y[:, : x.shape[1] // 2 * 2]
            part.copy_(part * 2)
            part.contiguous().add_(1)
            return y

        ep = self.check(function, [[1]], [(2, 12)], [(2, 4)])
        with self.assertRaisesRegex(AssertionError, "Guard failed"):
            ep.module()(torch.randn(2, 7))


if __name__ == "__main__":
    run_tests()
