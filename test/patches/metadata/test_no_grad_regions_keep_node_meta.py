# Owner(s): ["oncall: export"]
import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


aten = torch.ops.aten


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.squash = torch.nn.Tanh()

    def forward(self, x):
        with torch.no_grad():
            y = self.squash(x).cos()
        with torch.autocast("cpu", enabled=False):
            z = x.exp()
        return y + z


def operators(ep):
    nodes = (
        node for module in ep.graph_module.modules() for node in module.graph.nodes
    )
    return {n.target: n for n in nodes if isinstance(n.target, torch._ops.OpOverload)}


class TestNoGradRegionsKeepNodeMeta(TestCase):
    def test_tags(self):
        args = (torch.ones(2),)
        ep = export(Model(), args)
        for target, node in operators(ep).items():
            node.meta["custom"] = {"op": str(target)}
        for result in (
            ep.run_decompositions({}),
            export(ep.module(), args, strict=False),
            export(ep.module(), args, strict=True),
        ):
            self.assertEqual(len(operators(result)), 4)
            for target, node in operators(result).items():
                self.assertEqual(node.meta["custom"], {"op": str(target)})

    def test_untagged_operators_stay_so_and_keep_their_module(self):
        x = torch.ones(2)
        ep = export(Model(), (x,)).run_decompositions({})
        for node in ep.graph.nodes:
            self.assertFalse(node.meta.get("custom"), node)
        stack = operators(ep)[aten.tanh.default].meta["nn_module_stack"]
        self.assertEqual([path for path, _ in stack.values()], ["", "squash"])
        self.assertEqual(torch.export.unflatten(ep)(x), Model()(x))


if __name__ == "__main__":
    run_tests()
