# Owner(s): ["oncall: export"]
import io

import torch
from torch import nn
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class Model(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.energy = nn.Sequential(nn.Linear(3, 4), nn.Tanh())
        self.calls = 0

    def forward(self, x):
        return self.function(self, x)


def forces(model, x):
    x = x.detach().requires_grad_()
    return -torch.autograd.grad(model.energy(x).sum(), x, create_graph=True)[0]


def exported(model, **options):
    shapes = ({0: Dim.DYNAMIC},)
    return export(model, (torch.ones(4, 3),), dynamic_shapes=shapes, **options)


X = torch.linspace(-1, 2, 15).view(5, 3)


class TestExportTracesGradients(TestCase):
    def assertMatches(self, ep, model):
        result = ep.module()(X)
        self.assertIs(type(result), torch.Tensor)
        self.assertEqual(result, model(X))

    def test_forces(self):
        ep = exported(model := Model(forces))
        torch.export.save(ep.run_decompositions({}), file := io.BytesIO())
        self.assertMatches(torch.export.load(io.BytesIO(file.getvalue())), model)
        with torch.inference_mode():
            result = ep.module()(X)
        self.assertEqual(result, model(X))

    def test_func_grad(self):
        model = Model(lambda _, x: torch.func.grad(lambda v: v.exp().sum())(x))
        for strict in (False, True):
            self.assertMatches(exported(model, strict=strict), model)

    def test_attention_survives_decomposition(self):
        def function(_, x):
            heads = x[None, None].detach().requires_grad_()
            mixed = nn.functional.scaled_dot_product_attention(heads, heads, heads)
            return torch.autograd.grad(mixed.sum(), heads)[0]

        model = Model(function)
        self.assertMatches(export(model, (-X,)).run_decompositions(), model)

    def test_export_under_no_grad(self):
        model = Model(torch.enable_grad()(forces))
        with torch.no_grad():
            self.assertMatches(export(model, (-X,)).run_decompositions({}), model)

    def test_loss_on_forces_trains_as_in_eager(self):
        def function(model, x):
            with torch.no_grad():
                scale = model.energy(x).sum()
            shift = model.energy(x).mean().detach()
            return forces(model, x) * scale + shift

        def gradients(module):
            loss = module(X).square().sum()
            return torch.autograd.grad(loss, list(module.parameters()))

        model = Model(function)
        self.assertEqual(gradients(exported(model).module()), gradients(model))

    def test_gradient_without_a_graph_has_no_history(self):
        def function(model, x):
            return torch.autograd.grad(model.energy(x).sum(), model.energy[0].bias)[0]

        ep = exported(model := Model(function))
        self.assertMatches(ep, model)
        self.assertFalse(ep.module()(X).requires_grad)

    def test_first_attempt_leaves_no_mark(self):
        def function(model, x):
            model.calls += 1
            try:
                return forces(model, x) * model.calls
            except RuntimeError:
                return x

        self.assertMatches(exported(model := Model(function)), model)

    def test_first_attempt_leaves_no_mode_on(self):
        def masked(v):
            y = v.exp().clone()
            y[0] = 0
            return y.sum()

        def in_autocast(_, x):
            with torch.autocast("cpu"):
                return torch.func.grad(masked)(x)

        def in_branch(_, x):
            slope = torch.func.grad(lambda v: v.exp().sum())
            return torch.cond(x.sum() > 0, lambda v: slope(v), torch.tanh, (x,))

        for model in map(Model, (in_autocast, in_branch)):
            for strict in (False, True):
                self.assertMatches(export(model, (-X,), strict=strict), model)
                self.assertFalse(torch.is_autocast_enabled("cpu"))
                self.assertFalse(torch._C._are_functorch_transforms_active())
                self.assertTrue(torch._C._autograd._saved_tensors_hooks_is_enabled())

    def test_error_after_a_gradient_is_not_swallowed(self):
        errors = [ValueError("only once")]

        def function(model, x):
            result = forces(model, x)
            if errors:
                raise errors.pop()
            return result

        with self.assertRaisesRegex(ValueError, "only once"):
            exported(Model(function))

    def test_gradient_that_is_visible_above_autograd_keeps_its_graph(self):
        def function(model, x):
            x = x.detach().requires_grad_()
            return model.energy(torch.autograd.grad(x.sin().sum(), x)[0])

        targets = [node.target for node in exported(Model(function)).graph.nodes]
        self.assertIn(torch.ops.aten.linear.default, targets)

    def test_preserved_call_signature_is_refused(self):
        def function(model, x):
            x = x.detach().requires_grad_()
            return torch.autograd.grad(model.energy(x).sum() + x.sum(), x)[0]

        with self.assertRaisesRegex(RuntimeError, "call signature of.*energy"):
            exported(Model(function), preserve_module_call_signature=("energy",))


if __name__ == "__main__":
    run_tests()
