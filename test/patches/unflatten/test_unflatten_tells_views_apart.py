# Owner(s): ["oncall: export"]

from helpers import Holder

import torch
from torch.export import export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


KINDS = ("buffer", "parameter", "constant")


class TestUnflattenTellsViewsApart(TestCase):
    def test_views(self):
        z, r, x = torch.randn(3, dtype=torch.cfloat), torch.randn(3), torch.tensor(2)
        for kind in KINDS:
            model = Holder(
                kind, [z, z.conj(), z.imag, z.conj().imag, r, r.view(torch.int32)]
            )
            self.assertEqual(unflatten(export(model, (x,)))(x), model(x))

    def test_tied_weights_stay_tied(self):
        r = torch.randn(3)
        module = unflatten(export(Holder("parameter", [r, r]), (torch.tensor(2),)))
        self.assertIs(module.t0, module.t1)


if __name__ == "__main__":
    run_tests()
