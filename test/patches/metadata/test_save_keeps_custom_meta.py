# Owner(s): ["oncall: export"]
import operator

from helpers import save_and_load

import torch
from torch._export.serde.serialize import SerializeError
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(3))

    def forward(self, x, steps):
        values, indices = (x * self.gain + steps).sort()
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (values,)), indices


def owners(ep):
    modules = list(ep.graph_module.modules())
    return modules + [node for module in modules for node in module.graph.nodes]


def tags(ep):
    return [repr(owner.meta.get("custom")) for owner in owners(ep)]


class TestSaveKeepsCustomMeta(TestCase):
    def setUp(self):
        super().setUp()
        self.ep = export(Model(), (torch.randn(3), 2))

    def test_every_node_and_module(self):
        for index, owner in enumerate(owners(self.ep)):
            owner.meta["custom"] = {"id": index}
        self.assertEqual(tags(save_and_load(self.ep)), tags(self.ep))

    def test_untagged_neighbours_stay_so(self):
        for node in self.ep.graph.nodes:
            if node.op == "call_function" and node.target is not operator.getitem:
                node.meta["custom"] = {"id": node.name}
        self.assertEqual(tags(save_and_load(self.ep)), tags(self.ep))

    def test_tuples_and_keys_keep_their_type(self):
        for owner in owners(self.ep):
            owner.meta["custom"] = {"range": (0, [1.5]), (0, 1): {0: None, "0": True}}
        self.assertEqual(tags(save_and_load(self.ep)), tags(self.ep))

    def test_operator_with_a_tag_that_json_cannot_hold_is_an_error(self):
        node = next(n for n in self.ep.graph.nodes if n.op == "call_function")
        for tag in ({"dtype": torch.int8}, {torch.int8: "dtype"}):
            node.meta["custom"] = tag
            with self.assertRaisesRegex(SerializeError, f"for node {node.name} "):
                save_and_load(self.ep)

    def test_any_other_node_loses_such_a_tag(self):
        cycle = {}
        cycle["self"] = cycle
        expected = tags(self.ep)
        for tag in ({"dtype": torch.int8}, {"scale": torch.ones(2)}, cycle):
            for node in (n for n in owners(self.ep) if isinstance(n, torch.fx.Node)):
                if node.op != "call_function" or node.target is operator.getitem:
                    node.meta["custom"] = tag
            with self.assertLogs("torch._export.serde.custom_meta") as logs:
                self.assertEqual(tags(save_and_load(self.ep)), expected)
            self.assertIn("node p_gain is not saved", "".join(logs.output))


if __name__ == "__main__":
    run_tests()
