# Owner(s): ["oncall: export"]

from helpers import SizeChecks

import torch
import torch.nn.functional as F
from torch.testing._internal.common_utils import run_tests, TestCase


class TestExportKnowsMoreShapes(SizeChecks, TestCase):
    def check(self, function, dims, *calls):
        def with_shapes(*args):
            results = function(*args)
            # Tracing settles these, so a wrong rule shows.
            return [(t, torch.ones(t.shape)) for t in results]

        return super().check(with_shapes, dims, *calls)

    def test_geqrf(self):
        self.check(torch.geqrf, [[1, 2]], [(2, 5, 3)], [(2, 3, 4)])

    def test_pinv(self):
        def function(x):
            return torch.linalg.pinv(x), torch.linalg.pinv(x, atol=1e-3)

        self.check(function, [[0]], [(3, 5)], [(12, 5)])

    def test_hash_tensor(self):
        def function(x):
            hashes = torch.hash_tensor(x), torch.hash_tensor(x, -1, keepdim=True)
            return [h.view(torch.long) for h in hashes]

        self.check(function, [[0, 1]], [(3, 5)], [(4, 2)])

    def test_lstsq(self):
        def solve(driver):
            return lambda a, b: torch.linalg.lstsq(a, b, driver=driver)

        self.check(solve(None), [[0], [0]], [(9, 3), (9, 2)], [(2, 3), (2, 2)])
        self.check(
            solve("gels"), [[1], [1]], [(2, 9, 3), (2, 9)], [(2, 12, 3), (2, 12)]
        )
        self.check(solve("gelsd"), [[1], []], [(3, 9), (3,)], [(3, 12), (3,)])

    def test_residuals_that_depend_on_the_rank_are_refused(self):
        with self.assertRaisesRegex(RuntimeError, "linalg_lstsq"):
            self.check(
                lambda a, b: torch.linalg.lstsq(a, b, driver="gelsd"),
                [[], []],
                [(9, 3), (9, 2)],
            )

    def test_ctc_loss(self):
        targets = torch.tensor([[1, 2, 3], [2, 2, 1]])

        def with_lists(x):
            return [F.ctc_loss(x.log_softmax(2), targets, [6, 5], [3, 2])]

        self.check(with_lists, [[0, 2]], [(7, 2, 4)], [(9, 2, 5)])


if __name__ == "__main__":
    run_tests()
