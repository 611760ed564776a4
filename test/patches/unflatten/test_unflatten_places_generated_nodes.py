# Owner(s): ["oncall: export"]
import torch
from torch.export import export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


class Frozen(torch.nn.Module):
    def forward(self, x):
        with torch.no_grad():
            return x.tanh()


class Branching(torch.nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 1, torch.sin, torch.cos, (x,))


class TestUnflattenPlacesGeneratedNodes(TestCase):
    def test_cond_after_no_grad(self):
        model = torch.nn.Sequential(Frozen(), torch.nn.ReLU(), Branching())
        for strict in (False, True):
            module = unflatten(export(model, (torch.ones(3),), strict=strict))
            for x in (torch.ones(3), -torch.ones(3)):
                self.assertEqual(module(x), model(x))
            calls = module.graph.find_nodes(op="call_module")
            self.assertEqual([node.target for node in calls], ["0", "1", "2"])

    def test_write_back_of_a_mutated_input(self):
        model = torch.nn.Sequential(torch.nn.ReLU(inplace=True), torch.nn.Tanh())
        ep = export(model, (torch.ones(2),))
        module = unflatten(ep.run_decompositions({}).run_decompositions({}))
        x, eager_x = torch.tensor([-1.0, 1.0]), torch.tensor([-1.0, 1.0])
        self.assertEqual(module(x), model(eager_x))
        self.assertEqual(x, eager_x)

    def test_region_in_the_middle_of_a_child_in_strict_export(self):
        class Child(torch.nn.Module):
            def forward(self, x):
                y = x.sin()
                with torch.no_grad():
                    scale = x.abs().max()
                with torch.autocast("cpu", enabled=False):
                    y = y * scale
                return y + x.cos()

        child, x = Child(), torch.randn(3)
        model = torch.nn.Sequential(child, torch.nn.Tanh(), child, Child())
        ep = torch.export.export(model, (x,), strict=True)
        self.assertEqual(torch.export.unflatten(ep)(x), model(x))


if __name__ == "__main__":
    run_tests()
