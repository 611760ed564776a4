# Owner(s): ["oncall: export"]

from helpers import SizeChecks, Variadic

import torch
import torch.nn.functional as F
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class TestCompositesKeepDynamicSizes(SizeChecks, TestCase):
    def test_max_pool1d(self):
        calls = [(2, 3, 24)], [(2, 3, 5)], [(2, 3, 37)]
        for strict in (False, True):
            self.check(torch.nn.MaxPool1d(4), [[2]], *calls, strict=strict)
        self.check(lambda x: F.max_pool1d(x[0], 3, 2, 1, ceil_mode=True), [[2]], *calls)

    def test_adaptive_max_pool3d(self):
        calls = [(1, 2, 2, 8)], [(1, 2, 2, 7)]
        self.check(lambda x: F.adaptive_max_pool3d(x, 2), [[3]], *calls)

    def test_take_along_dim(self):
        def function(x):
            order = x.argsort(1)
            rows = x.take_along_dim(order[:1] - 1, -1)
            return rows, x.take_along_dim(order, 1), x.take_along_dim(order)

        self.check(function, [[0, 1]], [(3, 4)], [(5, 2)], [(1, 1)])

    def test_kron(self):
        self.check(torch.kron, [[0], [0]], [(3, 2), (4,)], [(5, 2), (2,)])

    def test_multi_dot(self):
        def function(a, b):
            chains = [a, b, b.t()], [a[0], b, b.t(), a[0]]
            return [torch.linalg.multi_dot(chain) for chain in chains]

        self.check(function, [[0], [1]], [(9, 3), (3, 2)], [(2, 3), (3, 9)])

    def test_tolerance_follows_the_longer_side(self):
        def function(x):
            rank = torch.linalg.matrix_rank
            return rank(x), rank(x, atol=1e-9), rank(x, atol=torch.tensor(0.0))

        # The second value lies between the tolerances of 4 and of 40 rows.
        values = torch.tensor([1, 1e-6, 0, 0])
        calls = [[torch.eye(rows, 4) * values] for rows in (3, 40, 4)]
        self.check(function, [[0]], *calls)

    def test_cov(self):
        def function(x):
            return torch.cov(x), torch.cov(x[0], correction=0), torch.corrcoef(x)

        self.check(function, [[0, 1]], [(3, 5)], [(4, 2)])

    def test_gradient(self):
        def function(x):
            places = torch.arange(x.shape[1]).square() + 1.0
            return (
                torch.gradient(x),
                torch.gradient(x, spacing=0.5, dim=0, edge_order=2),
                torch.gradient(x, spacing=[places], dim=-1, edge_order=2),
            )

        self.check(function, [[0, 1]], [(6, 7)], [(4, 9)], [(3, 3)])

    def test_gradient_beside_an_infinity(self):
        x = torch.tensor([1.0, 2.0, torch.inf, 4.0, 8.0])
        shapes = ({0: Dim.DYNAMIC},)
        ep = export(Variadic(torch.gradient), (x,), dynamic_shapes=(shapes,))
        self.assertEqual(ep.run_decompositions().module()(x), torch.gradient(x))

    def test_bad_arguments_keep_their_errors(self):
        with self.assertRaisesRegex(RuntimeError, "dtype of indices should be Long"):
            self.check(lambda x: x.take_along_dim(x, 0), [[0]], [(3,)])


if __name__ == "__main__":
    run_tests()
