# Owner(s): ["module: inductor"]

from unittest import mock

from helpers import all_nodes

import torch
from torch._inductor import config
from torch._inductor.fx_passes.group_batch_fusion import PRE_GRAD_FUSIONS
from torch._inductor.fx_passes.split_cat import PRE_GRAD_PATTERNS
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class Branching(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.calls.add_(1)
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (self.linear(x),))


class WritesToCat(torch.nn.Module):
    def forward(self, x):
        hidden = x - 1
        joined = torch.cat(hidden.split(2, dim=1), dim=1)
        rows = torch.stack([row.tanh() for row in hidden.unbind(0)])
        return joined.relu_() + hidden + rows


class PassesDone(Exception):
    pass


def fill_in(gm, *args):
    from torch._export.passes.fake_tensor_prop import FakeTensorProp

    return FakeTensorProp(gm).run(*args)


class TestAotiExampleValues(TestCase):
    def graphs_in_pre_grad(self, ep):
        """The graphs that a custom pass is given. Compilation stops after the last."""
        graphs = []

        def record(graph):
            graphs.append(graph)
            if hasattr(graph.owning_module, "linear"):
                raise PassesDone

        with config.patch(pre_grad_custom_pass=record), self.assertRaises(PassesDone):
            torch._inductor.aoti_compile_and_package(ep)
        return graphs

    def test_custom_pass_finds_a_value_on_every_node(self):
        ep = export(Branching(), (torch.randn(2, 4),))
        for program in (ep, ep.run_decompositions({})):
            graphs = self.graphs_in_pre_grad(program)
            self.assertEqual(len(graphs), 3)
            for node in (node for graph in graphs for node in graph.nodes):
                self.assertIn("example_value", node.meta, node.name)
                self.assertIs(node.meta["example_value"], node.meta["val"])
                if isinstance(node.target, torch._ops.OpOverload):
                    self.assertIsInstance(node.meta["val"], torch.Tensor)

    def test_recorded_values_are_reused(self):
        gm = export(Branching(), (torch.randn(2, 4),)).module()
        before = {n: n.meta["val"] for n in all_nodes(gm) if n.op == "call_function"}
        with mock.patch.object(FakeTensorMode, "dispatch") as dispatch:
            fill_in(gm)
        dispatch.assert_not_called()
        for node, value in before.items():
            self.assertIs(node.meta["example_value"], value)

    def test_only_missing_values_are_computed(self):
        gm = export(Branching(), (torch.randn(2, 4),)).module()
        values = {node.name: node for node in all_nodes(gm)}
        linear = values["linear"].meta["val"]
        for name in ("sin", "sum_1", "add_"):
            del values[name].meta["val"]
        fill_in(gm)
        shapes = [
            values[n].meta["example_value"].shape for n in ("sin", "sum_1", "add_")
        ]
        self.assertEqual(shapes, [(2, 4), (), (1,)])
        self.assertIs(values["linear"].meta["val"], linear)
        self.assertEqual(gm.calls, torch.zeros(1))

    def test_graph_without_values_needs_inputs(self):
        gm = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.Linear(4, 3)))
        with self.assertRaisesRegex(ValueError, "Pass example inputs"):
            fill_in(gm)
        self.assertEqual(fill_in(gm, torch.randn(2, 4)).shape, (2, 3))
        shapes = [node.meta["example_value"].shape for node in gm.graph.nodes]
        self.assertEqual(shapes, [(2, 4), (2, 3), (2, 3)])

    def test_unsound_pre_grad_passes_do_not_start_to_fire(self):
        x = torch.randn(6, 4)
        options = {name: {} for name in (*PRE_GRAD_PATTERNS, *PRE_GRAD_FUSIONS)}
        ep, targets = export(WritesToCat(), (x,)), []
        with config.patch(
            pre_grad_fusion_options=options,
            pre_grad_custom_pass=lambda g: targets.extend(n.target for n in g.nodes),
        ):
            package = torch._inductor.aoti_compile_and_package(ep)
        self.assertEqual(targets, [node.target for node in ep.graph.nodes])
        self.assertEqual(
            torch._inductor.aoti_load_package(package)(x), WritesToCat()(x)
        )


if __name__ == "__main__":
    run_tests()
