# Owner(s): ["oncall: export"]
import itertools

from helpers import Variadic

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


def assign(x, keep):
    y = x.clone()
    y[1, keep] = x[0]
    y[keep] += 1
    return y


X = torch.arange(12.0).view(3, 4)


class TestScalarMasksIndexAsMasks(TestCase):
    def check(self, function):
        for dtype, strict in itertools.product(
            (torch.uint8, torch.bool), (False, True)
        ):
            yes, no = torch.tensor(1, dtype=dtype), torch.tensor(0, dtype=dtype)
            ep = export(Variadic(function), (X, yes), strict=strict)
            for form, keep in itertools.product(
                (ep, ep.run_decompositions()), (yes, no)
            ):
                self.assertEqual(form.module()(X, keep), function(X, keep))

    def test_read(self):
        self.check(lambda x, keep: (x[keep], x[:, keep, 1], x[None, ..., keep]))

    def test_assignment(self):
        self.check(assign)

    def test_known_mask_keeps_a_static_shape(self):
        model = Variadic(lambda x: x[torch.tensor(1, dtype=torch.uint8)])
        ep = export(model, (X,), strict=False)
        self.assertEqual(ep.module()(X), model(X))
        self.assertEqual(ep.range_constraints, {})

    def test_byte_is_still_a_bound_of_a_slice(self):
        model = Variadic(lambda x, stop: x[:stop])
        one, two = torch.tensor([1, 2], dtype=torch.uint8)
        ep = export(model, (X, two), strict=False)
        self.assertEqual(ep.module()(X, one), X[:1])

    def test_slice_by_a_size_stays_dynamic(self):
        def function(x, rows):
            return x[:, 1 : x.shape[1] - 1], x[rows, : x.shape[1] - 1]

        rows, wider = torch.tensor([2, 0]), torch.randn(3, 7)
        shapes = (({1: Dim.DYNAMIC}, None),)
        ep = export(Variadic(function), (X, rows), dynamic_shapes=shapes, strict=True)
        self.assertEqual(ep.module()(wider, rows), function(wider, rows))


if __name__ == "__main__":
    run_tests()
