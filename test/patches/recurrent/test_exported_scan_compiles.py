# Owner(s): ["oncall: export"]
import torch
from torch._dynamo.testing import EagerAndRecordGraphs
from torch._higher_order_ops.scan import scan
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


SHAPES = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)


class Recurrence(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(3, 3))

    def step(self, carry, x):
        carry = (carry @ self.weight + x / x.size(0)).tanh()
        return carry, carry * x

    def forward(self, xs):
        return scan(self.step, xs.new_zeros(xs.shape[1:]), xs)[1]

    def loop(self, xs):
        carry, ys = xs.new_zeros(xs.shape[1:]), []
        for x in xs:
            carry, y = self.step(carry, x)
            ys.append(y)
        return torch.stack(ys)


class TestExportedScanCompiles(TestCase):
    def setUp(self):
        super().setUp()
        self.addCleanup(torch._dynamo.reset)
        self.model, self.xs = Recurrence(), torch.randn(4, 2, 3)
        with torch.no_grad():
            self.module = export(self.model, (self.xs,), dynamic_shapes=SHAPES).module()

    @torch.no_grad()
    def test_strict_export(self):
        ep = export(self.module, (self.xs,), dynamic_shapes=SHAPES, strict=True)
        xs = torch.randn(6, 5, 3)
        self.assertEqual(ep.module()(xs), self.model.loop(xs))

    @torch.no_grad()
    def test_one_graph_serves_all_lengths(self):
        backend = EagerAndRecordGraphs()
        compiled = torch.compile(self.module, backend=backend, dynamic=True)
        for xs in (self.xs, torch.randn(6, 5, 3)):
            self.assertEqual(compiled(xs), self.model.loop(xs))
        self.assertEqual(len(backend.graphs), 1)

    @torch.no_grad()
    def test_inductor(self):
        self.assertEqual(torch.compile(self.module)(self.xs), self.model.loop(self.xs))

    def test_gradients(self):
        compiled = torch.compile(self.module, backend="aot_eager", fullgraph=True)
        for xs in (self.xs, torch.randn(2, 5, 3)):
            self.assertEqual(
                torch.autograd.grad(compiled(xs).sum(), self.module.weight),
                torch.autograd.grad(self.model.loop(xs).sum(), self.model.weight),
            )


if __name__ == "__main__":
    run_tests()
