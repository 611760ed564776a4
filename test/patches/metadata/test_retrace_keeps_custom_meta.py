# Owner(s): ["oncall: export"]
import collections
import operator

from helpers import all_nodes

import torch
import torch.fx.traceback as fx_traceback
from torch.export import Dim, export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


aten = torch.ops.aten


class Stateful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.ones(3))
        self.Offset = torch.full((3,), 2.0)

    def forward(self, x):
        values, indices = (x - self.mean + self.Offset).sort()
        y = torch.cond(x.mean() > 0, torch.sin, torch.cos, (values,))
        return y, indices


def tag(gm, chosen=lambda node: True):
    for index, node in enumerate(all_nodes(gm)):
        if chosen(node):
            node.meta["custom"] = {"id": [index]}


def tags(ep):
    """The tags by kind of node, as a retrace may rename and reorder inputs."""
    found = []
    for node in all_nodes(ep.graph_module):
        kind = str(node.target) if node.op == "call_function" else node.op
        found.append((kind, str(node.meta.get("custom") or None)))
    return sorted(found)


def retraces(ep, args, **options):
    yield export(ep.module(), args, strict=False, **options)
    yield export(ep.module(), args, strict=True, **options)


class TestRetraceKeepsCustomMeta(TestCase):
    def test_every_kind_of_node(self):
        args = (torch.randn(3),)
        ep = export(Stateful(), args)
        for chosen in (
            lambda node: (
                node.op == "call_function" and node.target is not operator.getitem
            ),
            lambda node: True,
        ):
            tag(ep.graph_module, chosen)
            expected = tags(ep)
            for result in (*retraces(ep, args), ep.run_decompositions({})):
                self.assertEqual(tags(result), expected)
                self.assertEqual(tags(ep), expected)

    def test_decomposition_inherits(self):
        ep = export(torch.nn.LayerNorm(3), (torch.randn(2, 3),))
        tag(ep.graph_module, lambda node: node.op == "call_function")
        nodes = ep.run_decompositions().graph.nodes
        made = [node.meta["custom"] for node in nodes if node.op == "call_function"]
        self.assertEqual(made, [{"id": [3]}, {"id": [3]}])
        self.assertIsNot(made[0]["id"], made[1]["id"])

    def test_decomposition_may_annotate(self):
        def tanh(x):
            with fx_traceback.annotate({"approximate": True, "exact": False}):
                return x.clamp(-1, 1)

        ep = export(torch.nn.Tanh(), (torch.randn(2),))
        list(ep.graph.nodes)[1].meta["custom"] = {"id": [1], "exact": True}
        _, clamp, _ = ep.run_decompositions({aten.tanh.default: tanh}).graph.nodes
        expected = {"id": [1], "approximate": True, "exact": False}
        self.assertEqual(clamp.meta["custom"], expected)

    def test_sizes_and_assertions(self):
        class Model(torch.nn.Module):
            def forward(self, x, count):
                n = count.item()
                torch._check(n >= 2)
                return x.new_ones(n).sum() + x * x.shape[0]

        args, shapes = (torch.randn(3), torch.tensor(4)), ({0: Dim.DYNAMIC}, None)
        ep = export(Model(), args, dynamic_shapes=shapes)
        tag(ep.graph_module)
        for result in retraces(ep, args, dynamic_shapes=shapes):
            self.assertEqual(tags(result), tags(ep))

    def test_no_grad_region(self):
        class Model(torch.nn.Module):
            def forward(self, x):
                with torch.no_grad():
                    a, b = x.sin(), x.cos()
                return b - a

        args = (torch.randn(3),)
        ep = export(Model(), args)
        tag(ep.graph_module, lambda node: node.target is not aten.cos.default)
        for result in retraces(ep, args):
            self.assertEqual(tags(result), tags(ep))

        # Once the region is inlined, an operator without a tag has the region's.
        before = {n.target: n.meta.get("custom") for n in all_nodes(ep.graph_module)}
        after = {
            n.target: n.meta["custom"] for n in ep.run_decompositions().graph.nodes
        }
        region = torch.ops.higher_order.wrap_with_set_grad_enabled
        self.assertEqual(after[aten.sin.default], before[aten.sin.default])
        self.assertEqual(after[aten.cos.default], before[region])

    def test_keyword_arguments_in_another_order(self):
        class Model(torch.nn.Module):
            def forward(self, *, a, b):
                return a - b

        a, b = torch.randn(2), torch.randn(2)
        module = export(Model(), (), {"a": a, "b": b}).module()
        for node in module.graph.find_nodes(op="placeholder"):
            node.meta["custom"] = {"name": node.name}
        result = export(module, (), {"b": b, "a": a}, strict=True)
        for node in result.graph.find_nodes(op="placeholder"):
            self.assertEqual(node.meta["custom"], {"name": node.name})

    def test_tied_weights(self):
        model = torch.nn.Sequential(*(torch.nn.Linear(2, 2, False) for _ in range(2)))
        model[1].weight = model[0].weight
        args = (torch.randn(2),)
        ep = export(model, args)
        for node in ep.graph.find_nodes(op="placeholder")[:-1]:
            if node.users:
                node.meta["custom"] = {"bits": 8}
        for result in retraces(ep, args):
            found = [n.meta["custom"] for n in result.graph.nodes if "custom" in n.meta]
            self.assertEqual(found, [{"bits": 8}])

    def test_unflattened_module(self):
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.inner = Stateful()

            def forward(self, x):
                return self.inner(x.exp())

        args = (torch.randn(3),)
        ep = export(Model(), args)
        tag(ep.graph_module)
        result = export(unflatten(ep), args, strict=False)
        self.assertEqual(tags(result), tags(ep))
        self.assertEqual(unflatten(result)(*args), Model()(*args))

    def test_annotation_does_not_reach_a_constant(self):
        class Model(Stateful):
            def forward(self, x):
                with fx_traceback.annotate({"stage": 1}):
                    return x + self.Offset

        with fx_traceback.preserve_node_meta():
            ep = export(Model(), (torch.randn(3),), strict=False)
        annotated = [n for n in ep.graph.nodes if "stage" in n.meta.get("custom", {})]
        self.assertEqual([node.name for node in annotated], ["add"])

    def test_objects_and_types_are_kept(self):
        args, scales = (torch.randn(2),), torch.ones(2)
        ep = export(torch.nn.Tanh(), args)
        x, tanh, _ = ep.graph.nodes
        x.meta["custom"] = scales
        tanh.meta["custom"] = collections.OrderedDict(scales=scales)
        for result in (*retraces(ep, args), ep.run_decompositions({})):
            x, tanh, _ = (node.meta.get("custom") for node in result.graph.nodes)
            self.assertIs(type(tanh), collections.OrderedDict)
            self.assertTrue(x is scales and tanh["scales"] is scales)

    def test_source_is_not_edited_during_the_trace(self):
        def tanh(x):
            seen.append(tags(ep))
            return x.clamp(-1, 1)

        ep, seen = export(torch.nn.Tanh(), (torch.randn(2),)), []
        tag(ep.graph_module)
        ep.run_decompositions({aten.tanh.default: tanh})
        self.assertEqual(seen[-1], tags(ep))

    def test_carrier_around_another_trace(self):
        from torch._export.custom_meta_carrier import CustomMetaCarrier

        args = (torch.randn(3),)
        ep = export(Stateful(), args)
        tag(ep.graph_module)
        source = ep.module()
        before = [dict(node.meta.get("custom", {})) for node in all_nodes(source)]
        carrier = CustomMetaCarrier(source)
        with carrier.tracing():
            during = [node.meta.get("custom", {}) for node in all_nodes(source)]
            result = export(source, args)
        carrier.deliver(result.graph_module, result.graph_signature, result.constants)
        self.assertEqual(during, before)
        self.assertEqual(tags(result), tags(ep))


if __name__ == "__main__":
    run_tests()
