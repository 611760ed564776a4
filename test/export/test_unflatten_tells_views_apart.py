# Owner(s): ["oncall: export"]

import torch
from torch.export import export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


class Holder(torch.nn.Module):
    """Holds the tensors as buffers, parameters or plain attributes."""

    def __init__(self, kind, tensors):
        super().__init__()
        self.names = [f"t{index}" for index in range(len(tensors))]
        for name, tensor in zip(self.names, tensors):
            if kind == "parameter":
                tensor = torch.nn.Parameter(tensor, requires_grad=False)
            setattr(self, name, torch.nn.Buffer(tensor) if kind == "buffer" else tensor)

    def forward(self, x):
        return [x * getattr(self, name) for name in self.names]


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
