# Owner(s): ["oncall: export"]
import torch
from torch.export import Dim, export, ShapesCollection
from torch.testing._internal.common_utils import run_tests, TestCase


class Difference(torch.nn.Module):
    def forward(self, a, b):
        return a - 2 * b


class TestRepeatedExampleInputs(TestCase):
    def test_each_argument_is_read(self):
        x, a, b = torch.randn(3), torch.randn(3), torch.randn(3)
        for strict in (False, True):
            ep = export(Difference(), (x, x), strict=strict)
            self.assertEqual(ep.module()(a, b), a - 2 * b)
            self.assertEqual(ep.module()(a, a), -a)

    def test_containers_and_keywords(self):
        class Model(torch.nn.Module):
            def forward(self, pair, *, scale):
                return (pair[0] - pair[1]) * scale

        x, (a, b, c) = torch.randn(3), torch.randn(3, 3)
        ep = export(Model(), ([x, x],), {"scale": x})
        self.assertEqual(ep.module()([a, b], scale=c), (a - b) * c)

    def test_each_has_its_own_dynamic_shape(self):
        class Join(torch.nn.Module):
            def forward(self, a, b):
                return torch.cat([a, b])

        x, a, b = torch.randn(3), torch.randn(4), torch.randn(6)
        collection = ShapesCollection()
        collection[x] = {0: Dim.DYNAMIC}
        for shapes in (({0: Dim("a")}, {0: Dim("b")}), collection):
            ep = export(Join(), (x, x), dynamic_shapes=shapes)
            self.assertEqual(ep.module()(a, b), torch.cat([a, b]))

    def test_example_that_is_a_parameter(self):
        model, x = torch.nn.Linear(2, 2), torch.randn(2, 2)
        self.assertEqual(export(model, (model.weight,)).module()(x), model(x))

    def test_example_that_is_an_attribute(self):
        class Model(torch.nn.Module):
            def forward(self, x):
                return x - 2 * self.offset

        model, x = Model(), torch.randn(2)
        model.offset = torch.randn(2)
        ep = export(model, (model.offset,), strict=True)
        self.assertEqual(ep.module()(x), model(x))

    def test_writes_reach_their_own_argument(self):
        class Model(torch.nn.Module):
            def forward(self, a, b):
                a.add_(1)
                return b * 2

        x = torch.zeros(2)
        ep = export(Model(), (x, x))
        a, b = torch.zeros(2), torch.zeros(2)
        self.assertEqual(ep.module()(a, b), torch.zeros(2))
        self.assertEqual(a, torch.ones(2))
        self.assertEqual(ep.module()(b, b), torch.full((2,), 2.0))

    def test_examples_are_not_copied(self):
        x = torch.randn(3)
        for example in export(Difference(), (x, x)).example_inputs[0]:
            self.assertEqual(example.data_ptr(), x.data_ptr())


if __name__ == "__main__":
    run_tests()
