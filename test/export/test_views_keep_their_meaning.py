# Owner(s): ["oncall: export"]
import io

import torch
from torch.export import export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


def save_and_load(ep):
    file = io.BytesIO()
    torch.export.save(ep, file)
    file.seek(0)
    return torch.export.load(file)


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


class ImaginaryPart(Holder):
    def forward(self, x):
        return x * self.t0.imag


KINDS = ("buffer", "parameter", "constant")


class TestSave(TestCase):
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


class TestUnflatten(TestCase):
    def test_views(self):
        z, r, x = torch.randn(3, dtype=torch.cfloat), torch.randn(3), torch.tensor(2)
        for kind in KINDS:
            model = Holder(
                kind, [z, z.conj(), z.imag, z.conj().imag, r, r.view(torch.int32)]
            )
            self.assertEqual(unflatten(export(model, (x,)))(x), model(x))

    def test_decomposed_graph_still_gets_a_lazy_view(self):
        z, x = torch.randn(3, dtype=torch.cfloat), torch.tensor(2)
        model = ImaginaryPart("buffer", [z.conj()])
        ep = export(model, (x,)).run_decompositions({})
        self.assertEqual(unflatten(ep)(x), model(x))

    def test_tied_weights_stay_tied(self):
        r = torch.randn(3)
        module = unflatten(export(Holder("parameter", [r, r]), (torch.tensor(2),)))
        self.assertIs(module.t0, module.t1)

    def test_only_what_the_views_cover_is_copied(self):
        flat, x = torch.randn(100, 100), torch.tensor(2)
        for views in (
            [flat[1, :4], flat[50, :4]],
            [flat[1, 1:5], flat[1, 3:7], flat[1, 1:5].view(torch.int16)[1:]],
            [flat[:, 0], flat[:, 1], flat[0]],
        ):
            model = Holder("buffer", views)
            module = unflatten(export(model, (x,)))
            self.assertEqual(module(x), model(x))
            storages = {tensor.untyped_storage() for tensor in module.buffers()}
            self.assertLessEqual(sum(map(len, storages)), sum(t.nbytes for t in views))

    def test_halves_of_a_fused_weight_are_copied_apart(self):
        model = Holder("parameter", torch.randn(4, 8).chunk(2, dim=1))
        module = unflatten(export(model, (torch.tensor(2),)))
        self.assertTrue(module.t0.is_contiguous() and module.t1.is_contiguous())

    def test_unflatten_keeps_a_write_visible_in_another_view(self):
        class Window(torch.nn.Module):
            def __init__(self):
                super().__init__()
                memory = torch.zeros(4)
                self.head = torch.nn.Buffer(memory[:2])
                self.tail = torch.nn.Buffer(memory[1:])

            def forward(self, x):
                self.head.add_(1)
                return x + self.tail

        model, eager, x = Window(), Window(), torch.ones(3)
        unflattened = unflatten(export(model, (x,)))
        for _ in range(2):
            self.assertEqual(unflattened(x), eager(x))
        self.assertEqual(model.tail, torch.zeros(3))


if __name__ == "__main__":
    run_tests()
