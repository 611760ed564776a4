# Owner(s): ["oncall: export"]
import io
import operator

import torch
from torch._export.serde.serialize import SerializeError
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


def save_and_load(ep):
    file = io.BytesIO()
    torch.export.save(ep, file)
    file.seek(0)
    return torch.export.load(file)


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
            owner.meta["custom"] = {"range": (0, [1.5]), "axes": {0: None, "0": True}}
        self.assertEqual(tags(save_and_load(self.ep)), tags(self.ep))

    def test_error_names_the_node(self):
        for node in self.ep.graph.nodes:
            node.meta["custom"] = {"dtype": torch.int8}
            with self.assertRaisesRegex(SerializeError, f"for node {node.name} "):
                save_and_load(self.ep)
            del node.meta["custom"]


if __name__ == "__main__":
    run_tests()
