# Owner(s): ["oncall: export"]

from helpers import Holder, ImaginaryPart

import torch
from torch.export import export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


class TestUnflattenCopiesViewsAsViews(TestCase):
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

    def test_written_row_still_crosses_a_column(self):
        class Cross(Holder):
            def forward(self, x):
                with torch.no_grad():
                    self.t0[:2].add_(x)
                return self.t1 * x

        def cross():
            matrix = torch.zeros(9, 9)
            return Cross("buffer", [matrix[0], matrix[:, 0]])

        x = torch.tensor(2.0)
        self.assertEqual(unflatten(export(cross(), (x,)))(x), cross()(x))


if __name__ == "__main__":
    run_tests()
