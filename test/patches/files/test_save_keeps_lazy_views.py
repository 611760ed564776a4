# Owner(s): ["oncall: export"]

from helpers import Holder, ImaginaryPart, save_and_load

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


KINDS = ("buffer", "parameter", "constant")


class TestSaveKeepsLazyViews(TestCase):
    def test_values(self):
        z, w = (torch.randn(2, 3, dtype=torch.cfloat) for _ in range(2))
        x = torch.tensor(2)
        for kind in KINDS:
            model = Holder(kind, [z.conj(), z, z.mH, w.conj().imag, w.imag])
            loaded = save_and_load(export(model, (x,))).module()
            self.assertEqual(loaded(x), model(x))
            self.assertIs(type(loaded.t0), type(model.t0))

    def test_decomposed_graph_still_gets_a_lazy_view(self):
        z, x = torch.randn(3, dtype=torch.cfloat), torch.tensor(2)
        model = ImaginaryPart("buffer", [z.conj()])
        ep = export(model, (x,)).run_decompositions({})
        self.assertEqual(save_and_load(ep).module()(x), model(x))

    def test_lazy_view_still_shares_memory(self):
        z = torch.randn(3, dtype=torch.cfloat)
        for kind in KINDS:
            model = Holder(kind, [z, z.conj()[1:], z.conj().imag])
            loaded = save_and_load(export(model, (torch.tensor(2),))).module()
            loaded.t0.fill_(1j)
            self.assertEqual(loaded.t1.tolist(), [-1j, -1j])
            self.assertEqual(loaded.t2.tolist(), [-1, -1, -1])


if __name__ == "__main__":
    run_tests()
