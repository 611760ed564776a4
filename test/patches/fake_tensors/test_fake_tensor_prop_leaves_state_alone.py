# Owner(s): ["module: fx"]

from helpers import Function

import torch
from torch._functorch import predispatch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import export
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.testing._internal.common_utils import run_tests, TestCase


class RunningSum(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(3))
        self.register_buffer("calls", torch.zeros(3))

    def forward(self, x):
        self.calls.add_(1)
        return x * self.weight + self.calls


def first_entry(table):
    return table.tolist()[0]


class TestFakeTensorPropLeavesStateAlone(TestCase):
    def test_inputs_keep_their_shape(self):
        gm = make_fx(lambda x: x.t_().unsqueeze_(0))(torch.randn(2, 3))
        mode = FakeTensorMode()
        x = mode.from_tensor(torch.randn(2, 3))
        for _ in range(2):
            out = FakeTensorProp(gm, mode).propagate_dont_convert_inputs(x)
            self.assertEqual((x.shape, out.shape), ((2, 3), (1, 3, 2)))

    def test_method_leaves_the_input_alone(self):
        gm = torch.fx.symbolic_trace(lambda x: x.t_())
        mode = FakeTensorMode()
        x = mode.from_tensor(torch.randn(2, 3))
        out = FakeTensorProp(gm, mode).propagate_dont_convert_inputs(x)
        self.assertEqual((x.shape, out.shape), ((2, 3), (3, 2)))

    def test_data_of_an_attribute_can_be_read(self):
        graph = torch.fx.Graph()
        size = graph.call_function(torch.add, (graph.get_attr("size"), 1))
        table = graph.call_function(first_entry, (graph.get_attr("table"),))
        graph.output((graph.call_method("item", (size,)), table))
        root = {"size": torch.tensor(2), "table": torch.tensor([5, 6])}
        prop = FakeTensorProp(torch.fx.GraphModule(root, graph))
        self.assertEqual(prop.propagate(), (3, 5))

    def test_counter_can_be_read_after_a_write(self):
        graph = torch.fx.Graph()
        graph.call_method("add_", (graph.get_attr("count"), 1))
        graph.output(graph.call_method("item", (graph.get_attr("count"),)))
        gm = torch.fx.GraphModule({"count": torch.tensor(2)}, graph)
        self.assertEqual(FakeTensorProp(gm, FakeTensorMode()).propagate(), 3)
        self.assertEqual(gm.count, 2)

    def test_buffers_keep_their_values(self):
        gm = export(RunningSum(), (torch.randn(3),)).module()
        for mode in (
            None,
            FakeTensorMode(),
            FakeTensorMode(allow_non_fake_inputs=True),
        ):
            (out,) = torch.utils._pytree.tree_leaves(
                FakeTensorProp(gm, mode).propagate(torch.randn(3))
            )
            self.assertEqual(gm.calls, torch.zeros(3))
            self.assertTrue(out.requires_grad)

    def test_buffers_of_called_modules_keep_their_values(self):
        gm = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.BatchNorm1d(3)))
        mode = FakeTensorMode(allow_non_fake_inputs=True)
        FakeTensorProp(gm, mode).propagate(torch.randn(2, 3))
        self.assertEqual(gm.get_buffer("0.num_batches_tracked"), 0)

    def test_state_of_another_fake_mode_is_still_refused(self):
        with FakeTensorMode():
            model = torch.nn.Sequential(torch.nn.Linear(3, 3))
        with self.assertRaisesRegex(AssertionError, "Mixing fake modes"):
            FakeTensorProp(torch.fx.symbolic_trace(model)).propagate(torch.randn(3))

    def test_literal_is_still_a_constant(self):
        graph = torch.fx.Graph()
        literal = graph.get_attr("literal")
        lifted = graph.call_function(torch.ops.aten.lift_fresh_copy.default, (literal,))
        graph.output(graph.call_method("item", (lifted,)))
        gm = torch.fx.GraphModule({"literal": torch.tensor(7)}, graph)
        self.assertEqual(FakeTensorProp(gm).propagate(), 7)

    def test_jvp(self):
        if not hasattr(predispatch, "_make_dual"):
            self.skipTest("this torch does not export jvp")
        x = torch.randn(3)
        jvp = Function(lambda x: torch.func.jvp(torch.exp, (x,), (x + 1,)))
        gm = export(jvp, (x,)).graph_module
        outputs = FakeTensorProp(gm).propagate(x.double())
        self.assertEqual([out.dtype for out in outputs], [torch.float64] * 2)
        self.assertIsNone(torch._C._functorch.peek_interpreter_stack())

    def test_failure_leaves_no_transform_active(self):
        functions = [torch.vmap(lambda row: row.view(2, 2))]
        if hasattr(predispatch, "_make_dual"):
            functions.append(lambda x: torch.func.jvp(lambda y: y.view(12), (x,), (x,)))
        for function in functions:
            gm = export(Function(function), (torch.randn(3, 4),)).graph_module
            with self.assertRaisesRegex((RuntimeError, ValueError), "shape"):
                FakeTensorProp(gm).propagate(torch.randn(3, 5))
            self.assertIsNone(torch._C._functorch.peek_interpreter_stack())
            with torch.autograd.forward_ad.dual_level() as level:
                self.assertEqual(level, 0)


if __name__ == "__main__":
    run_tests()
