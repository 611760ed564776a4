# Owner(s): ["oncall: export"]


import torch
import torch.nn.functional as F
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class Binary(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y):
        return self.function(x, y)


class Then(Binary):
    def forward(self, y):
        return self.function(y)


N = Dim("n", min=1, max=16)


def call(size, n):
    return torch.randn(size(n)), torch.randn(n)


def exported(function, size, strict=False):
    shapes = {0: size(N)}, {0: N}
    return export(Binary(function), call(size, 6), dynamic_shapes=shapes, strict=strict)


def triple(n):
    return 3 * n


def scale_rows(x, y):
    return x.view(3, -1) * y


class TestDerivedDimAcceptsMinimum(TestCase):
    def test_multiple(self):
        for strict in (False, True):
            ep, args = exported(scale_rows, triple, strict), call(triple, 1)
            self.assertEqual(ep.module()(*args), scale_rows(*args))
            with self.assertRaisesRegex(AssertionError, "Guard failed"):
                ep.module()(torch.randn(3), torch.randn(2))
        self.assertEqual(ep.run_decompositions({}).module()(*args), scale_rows(*args))

    def test_offset(self):
        module = exported(lambda x, y: x[1:] * y, lambda n: n + 1).module()
        x, y = torch.randn(2), torch.randn(1)
        self.assertEqual(module(x, y), x[1:] * y)

    def test_branch_of_the_model_keeps_the_minimum_out(self):
        def on_derived(x, y):
            rows = scale_rows(x, y)
            return rows if rows.shape[1] == 1 else -rows

        def on_root(x, y):
            return scale_rows(x, y) if y.shape[0] > 1 else x

        for function in (on_derived, on_root):
            for strict in (False, True):
                module = exported(function, triple, strict).module()
                with self.assertRaisesRegex(AssertionError, "Guard failed"):
                    module(*call(triple, 1))

    def test_branch_that_holds_at_the_minimum(self):
        def checked(x, y):
            if x.shape[0] % 3:
                raise ValueError("not packed")
            return scale_rows(x, y)

        args = call(triple, 1)
        self.assertEqual(exported(checked, triple).module()(*args), checked(*args))

    def after_convolution(self, function, strict=False):
        """A model whose convolution gives a length of 1 for 3, and its program."""
        model = torch.nn.Sequential(torch.nn.Conv1d(4, 4, 3, stride=2), Then(function))
        example, shapes = (torch.randn(2, 4, 11),), ({2: Dim.AUTO},)
        return model, export(model, example, dynamic_shapes=shapes, strict=strict)

    def test_computed_size_of_one(self):
        kernel = torch.randn(4, 4, 1, 1)

        def layers(y):
            z = F.layer_norm(y.mT, (4,))
            z = (z @ z.mT).softmax(-1) @ z + z.relu()
            z = z.reshape(-1, 4).double().cumsum(0)
            return (
                z,
                F.conv2d(y.mT.contiguous().mT[..., None], kernel),
                y[..., ::3].sin(),
            )

        x = torch.randn(2, 4, 3)
        for strict in (False, True):
            model, ep = self.after_convolution(layers, strict)
            for module in (ep.module(), ep.run_decompositions().module()):
                self.assertEqual(module(x), model(x))

    def test_decomposed_attention_takes_a_batch_of_one(self):
        attention = torch.nn.MultiheadAttention(4, 2).eval().requires_grad_(False)
        attend = Then(lambda y: attention(*[y.permute(2, 0, 1)] * 3)[0])
        model = torch.nn.Sequential(torch.nn.Conv1d(4, 4, 3, stride=2), attend)
        shapes = ({0: Dim.DYNAMIC, 2: Dim.DYNAMIC},)
        ep = export(model, (torch.randn(3, 4, 11),), dynamic_shapes=shapes)
        x = torch.randn(1, 4, 9)
        self.assertEqual(ep.run_decompositions().module()(x), model(x))

    def test_result_that_depends_on_a_size_of_one(self):
        for function in (
            lambda y: y if y.shape[2] == 1 else -y,
            lambda y: y if max(1, y.shape[2]) > 1 else -y,
            lambda y: y[..., :2].sum(2),
            lambda y: y.mT.contiguous().relu_().mT + y,  # no copy at a size of 1
        ):
            ep = self.after_convolution(function)[1]
            for module in (ep.module(), ep.run_decompositions().module()):
                with self.assertRaisesRegex(AssertionError, "Guard failed"):
                    module(torch.randn(2, 4, 3))

    def test_write_that_cannot_tell_a_copy_from_a_view(self):
        model, ep = self.after_convolution(lambda y: y.mT.contiguous().relu_())
        x = torch.randn(2, 4, 3)
        self.assertEqual(ep.run_decompositions().module()(x), model(x))


if __name__ == "__main__":
    run_tests()
