# Owner(s): ["oncall: export"]
import torch
from torch.export import export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


class Centering(torch.nn.Module):
    def __init__(self, norm, grad=True):
        super().__init__()
        self.norm, self.grad = norm(4, affine=False, track_running_stats=True), grad

    def forward(self, x):
        with torch.set_grad_enabled(self.grad):
            self.norm(x)
        return x - self.norm.running_mean[:, None]


class TestDeadCodeKeepsNormStatistics(TestCase):
    def test_unflatten(self):
        inputs = torch.randn(3, 2, 4, 5) + 3
        for norm in (torch.nn.BatchNorm1d, torch.nn.InstanceNorm1d):
            for grad in (True, False):
                module = unflatten(export(Centering(norm, grad), (inputs[0],)))
                eager = Centering(norm, grad)
                for x in inputs:
                    self.assertEqual(module(x), eager(x))

    def test_norm_that_only_reads_is_removed(self):
        ep = export(Centering(torch.nn.BatchNorm1d).eval(), (torch.ones(2, 4, 5),))
        norm = torch.ops.aten.batch_norm.default
        self.assertIn(norm, [node.target for node in ep.graph.nodes])
        ep.graph.eliminate_dead_code()
        self.assertNotIn(norm, [node.target for node in ep.graph.nodes])


if __name__ == "__main__":
    run_tests()
