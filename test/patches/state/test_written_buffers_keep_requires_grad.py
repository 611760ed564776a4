# Owner(s): ["oncall: export"]
import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class Cached(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(2))
        self.register_buffer("keys", torch.zeros(4, 2))
        self.register_buffer("values", torch.zeros(4, 2), persistent=False)

    def forward(self, x, given_cache):
        for cache in (self.keys, self.values, given_cache):
            cache[1] = x * self.scale
        return self.keys + self.values + given_cache


class TestWrittenBuffersKeepRequiresGrad(TestCase):
    def check(self, strict):
        args = torch.ones(2, requires_grad=True), torch.zeros(4, 2)
        ep = export(Cached(), args, strict=strict)
        for program in (ep, ep.run_decompositions({})):
            inputs = program.graph.find_nodes(op="placeholder")
            names = [node.name for node in inputs if node.meta["val"].requires_grad]
            self.assertEqual(names, ["p_scale", "x"])

    def test_non_strict(self):
        self.check(strict=False)

    def test_strict(self):
        self.check(strict=True)


if __name__ == "__main__":
    run_tests()
