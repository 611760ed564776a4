# Owner(s): ["oncall: export"]
from helpers import Function, save_and_load

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


def one_sign(x):
    return torch.cond(x.sum() > 0, lambda x: x[x > 0], lambda x: x[x < 0], (x,))


class TestSaveOmitsUnusedSymbols(TestCase):
    def test_load_has_nothing_to_warn_of(self):
        x = torch.tensor([2.0, -1.0, 3.0])
        ep = export(Function(one_sign), (x,))
        for program in (ep, ep.run_decompositions()):
            with self.assertNoLogs("torch._export.serde.serialize", "WARNING"):
                loaded = save_and_load(program)
            self.assertEqual(loaded.module()(-x), one_sign(-x))

    def test_ranges_in_use_stay(self):
        ep = export(Function(torch.nonzero), (torch.ones(3),))
        (bounds,) = save_and_load(ep).range_constraints.values()
        self.assertEqual((bounds.lower, bounds.upper), (0, 3))


if __name__ == "__main__":
    run_tests()
