# Owner(s): ["oncall: export"]
import collections
import copy
import threading

from helpers import all_nodes

import torch
import torch.fx.traceback as fx_traceback
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


Range = collections.namedtuple("Range", ["bounds", "signed"])


class Options(dict):
    def __init__(self, level):
        super().__init__(level=level)


class Branching(torch.nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


def copy_of(tag):
    graph = torch.fx.Graph()
    graph.placeholder("x").meta["custom"] = tag
    return next(iter(copy.deepcopy(graph).nodes)).meta["custom"]


class TestCopiesOwnCustomMeta(TestCase):
    def test_deep_copy_shares_no_container(self):
        ep = export(Branching(), (torch.ones(2),))
        for node in all_nodes(ep.graph_module):
            node.meta["custom"] = {"range": ([0, 1],), "seen": set()}
        for node in all_nodes(copy.deepcopy(ep).graph_module):
            node.meta["custom"]["range"][0].append(2)
            node.meta["custom"]["seen"].add("copy")
        for node in all_nodes(ep.graph_module):
            self.assertTrue(node.meta["custom"] == {"range": ([0, 1],), "seen": set()})

    def test_nodes_of_a_copy_do_not_share_a_tag(self):
        graph = export(torch.nn.Tanh(), (torch.ones(2),)).graph
        tag = {"bits": [8]}
        for node in graph.nodes:
            node.meta["custom"] = tag
        lists = [node.meta["custom"]["bits"] for node in copy.deepcopy(graph).nodes]
        self.assertEqual(len({id(bits) for bits in lists}), 3)

    def test_other_objects_keep_their_identity(self):
        node = torch.fx.Graph().placeholder("y")
        objects = [node, torch.ones(2), Branching(), threading.Lock(), Options(1)]
        for value in objects:
            self.assertIs(copy_of(value), value)
            self.assertIs(copy_of({"in": [(value,)]})["in"][0][0], value)

    def test_standard_containers_keep_their_type(self):
        for key, tag in (
            (0, Range([0, 1], True)),
            (0, [[0]]),
            ((0, 1), collections.OrderedDict({(0, 1): [0]})),
            (torch.int8, collections.defaultdict(list, {torch.int8: [0]})),
        ):
            duplicate = copy_of(tag)
            self.assertTrue(type(duplicate) is type(tag) and duplicate == tag)
            self.assertIsNot(duplicate[key], tag[key])

    def test_cycle(self):
        tag = {"users": []}
        tag["users"].append((tag,))
        duplicate = copy_of(tag)
        self.assertIsNot(duplicate, tag)
        self.assertIs(duplicate["users"][0][0], duplicate)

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
