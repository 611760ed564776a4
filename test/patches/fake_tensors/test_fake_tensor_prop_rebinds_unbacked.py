# Owner(s): ["module: fx"]

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import export
from torch.fx.experimental.symbolic_shapes import ShapeEnv, statically_known_true
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.testing._internal.common_utils import run_tests, TestCase


class Signs(torch.nn.Module):
    def forward(self, x):
        return x[x > 0], x[x < 0], x.new_ones((x == 0).sum().item())


def bindings(gm):
    return [list(n.meta.get("unbacked_bindings") or ()) for n in gm.graph.nodes]


class TestFakeTensorPropRebindsUnbacked(TestCase):
    def setUp(self):
        super().setUp()
        self.x = torch.randn(5)
        self.gm = export(Signs(), (self.x,)).graph_module

    def assert_sizes_are_bound(self, outputs):
        sizes = [out.shape[0].node.expr for out in outputs]
        self.assertEqual(len(set(sizes)), 3)
        self.assertTrue([s for bound in bindings(self.gm) for s in bound] == sizes)

    def test_new_shape_env(self):
        mode = FakeTensorMode(shape_env=ShapeEnv())
        self.assert_sizes_are_bound(FakeTensorProp(self.gm, mode).propagate(self.x))

    def test_default_mode(self):
        self.assert_sizes_are_bound(FakeTensorProp(self.gm).propagate(self.x))

    def test_symbols_of_the_same_name_are_not_equated(self):
        mode = FakeTensorMode(shape_env=ShapeEnv())
        with mode.shape_env.ignore_fresh_unbacked_symbols():
            others = [mode.shape_env.create_unbacked_symint() for _ in range(3)]
        outputs = FakeTensorProp(self.gm, mode).propagate(self.x)
        self.assert_sizes_are_bound(outputs)
        for out, other in zip(outputs, others):
            self.assertFalse(statically_known_true(out.shape[0] == other))

    def test_symbols_left_pending_by_others(self):
        mode = FakeTensorMode(shape_env=ShapeEnv())
        mode.shape_env.create_unbacked_symint()
        self.assert_sizes_are_bound(FakeTensorProp(self.gm, mode).propagate(self.x))

    def test_own_shape_env_keeps_the_names(self):
        (x,) = (n.meta["val"] for n in self.gm.graph.find_nodes(op="placeholder"))
        before = bindings(self.gm)
        for _ in range(2):
            prop = FakeTensorProp(self.gm, x.fake_mode)
            self.assert_sizes_are_bound(prop.propagate_dont_convert_inputs(x))
            self.assertTrue(bindings(self.gm) == before)


if __name__ == "__main__":
    run_tests()
