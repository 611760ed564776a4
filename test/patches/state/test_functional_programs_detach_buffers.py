# Owner(s): ["oncall: export"]
import torch
from torch.export import export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


class Averaging(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("average", torch.zeros(3))
        self.register_buffer("latest", torch.zeros(3))

    def forward(self, y):
        with torch.no_grad():
            self.average.mul_(0.9).add_(y)
        self.latest[:] = y.sin()
        return y * 2


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([1.0, -2.0, 0.5]))
        self.layer = Averaging()

    def forward(self, x):
        return self.layer(x * self.weight) + self.layer.latest


class TestFunctionalProgramsDetachBuffers(TestCase):
    def check(self, to_module, **options):
        ep = export(Model(), (torch.ones(3),), **options)
        module, eager = to_module(ep.run_decompositions({})), Model()
        for x in torch.randn(3, 3):
            results = module(x), eager(x)
            self.assertEqual(*results)
            self.assertEqual(module.state_dict(), eager.state_dict())
            self.assertFalse(module.layer.average.requires_grad)
        for result in results:
            result.sum().backward(retain_graph=True)
        self.assertEqual(module.weight.grad, eager.weight.grad)

    def test_module(self):
        self.check(lambda ep: ep.module())

    def test_unflatten(self):
        self.check(unflatten)

    def test_unflatten_with_a_preserved_signature(self):
        self.check(unflatten, preserve_module_call_signature=("layer",))


if __name__ == "__main__":
    run_tests()
