# Owner(s): ["oncall: export"]
import torch
from torch.export import export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


class Counting(torch.nn.Module):
    def __init__(self, region):
        super().__init__()
        self.region = region
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        result = x + self.total
        self.region(self.total, x)
        return result


@torch.no_grad()
def update(total, x):
    total.add_(x)


class TestDeadCodeKeepsMutatingRegions(TestCase):
    def check(self, region):
        module = unflatten(export(Counting(region), (torch.ones(3),)))
        eager = Counting(region)
        for x in torch.randn(3, 3):
            self.assertEqual(module(x), eager(x))

    def test_no_grad(self):
        self.check(update)

    def test_autocast_within_no_grad(self):
        def region(total, x):
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                total.add_(x)

        self.check(region)

    def test_region_that_only_reads_is_removed(self):
        ep = export(Counting(torch.no_grad()(torch.mul)), (torch.ones(3),))
        region = torch.ops.higher_order.wrap_with_set_grad_enabled
        self.assertIn(region, [node.target for node in ep.graph.nodes])
        ep.graph.eliminate_dead_code()
        self.assertNotIn(region, [node.target for node in ep.graph.nodes])


if __name__ == "__main__":
    run_tests()
