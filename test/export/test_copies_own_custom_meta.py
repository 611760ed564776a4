# Owner(s): ["oncall: export"]
import copy
import dataclasses
import threading

import torch
import torch.fx.traceback as fx_traceback
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


@dataclasses.dataclass
class Annotation:
    scales: list
    partner: torch.fx.Node | None = None


class Branching(torch.nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


def all_nodes(gm):
    return [node for module in gm.modules() for node in module.graph.nodes]


class TestCopiesOwnCustomMeta(TestCase):
    def test_deep_copy_shares_nothing(self):
        ep = export(Branching(), (torch.ones(2),))
        for node in all_nodes(ep.graph_module):
            node.meta["custom"] = {"range": ([0, 1],), "spec": Annotation([2.0])}
        for node in all_nodes(copy.deepcopy(ep).graph_module):
            node.meta["custom"]["range"][0].append(2)
            node.meta["custom"]["spec"].scales.clear()
        for node in all_nodes(ep.graph_module):
            self.assertEqual(node.meta["custom"]["range"], ([0, 1],))
            self.assertEqual(node.meta["custom"]["spec"].scales, [2.0])

    def test_nodes_of_a_copy_do_not_share_a_tag(self):
        graph = export(torch.nn.Tanh(), (torch.ones(2),)).graph
        tag = {"bits": [8]}
        for node in graph.nodes:
            node.meta["custom"] = tag
        lists = [node.meta["custom"]["bits"] for node in copy.deepcopy(graph).nodes]
        self.assertEqual(len({id(bits) for bits in lists}), 3)

    def test_references_to_nodes_follow_the_copy(self):
        graph = export(torch.nn.Tanh(), (torch.ones(2),)).graph
        x, tanh, _ = graph.nodes
        tanh.meta["custom"] = {"inputs": {x: 8}, "spec": Annotation([], x)}
        new_x, new_tanh, _ = copy.deepcopy(graph).nodes
        self.assertIs(next(iter(new_tanh.meta["custom"]["inputs"])), new_x)
        self.assertIs(new_tanh.meta["custom"]["spec"].partner, new_x)

    def test_object_that_cannot_be_copied_is_reported(self):
        graph = export(torch.nn.Tanh(), (torch.ones(2),)).graph
        lock = threading.Lock()
        list(graph.nodes)[1].meta["custom"] = {"lock": lock}
        with self.assertWarnsRegex(UserWarning, "custom metadata of tanh"):
            duplicate = copy.deepcopy(graph)
        self.assertIs(list(duplicate.nodes)[1].meta["custom"]["lock"], lock)

    def test_export_gives_each_node_its_own_meta(self):
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("last", torch.zeros(2))

            def forward(self, x):
                with fx_traceback.annotate({"stages": [0]}):
                    self.last = x.sin().cos()
                with torch.no_grad():
                    y = x.exp()
                return x + y

        with fx_traceback.preserve_node_meta():
            nodes = all_nodes(export(Model(), (torch.ones(2),)).graph_module)
        self.assertEqual(len({id(node.meta) for node in nodes}), len(nodes))
        tags = [node.meta.get("custom", {}) for node in nodes]
        stages = [id(tag["stages"]) for tag in tags if "stages" in tag]
        self.assertGreater(len(stages), 1)
        self.assertEqual(len(set(stages)), len(stages))


if __name__ == "__main__":
    run_tests()
