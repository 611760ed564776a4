# Owner(s): ["oncall: export"]
import torch
from torch.export import export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        self.total.add_(x)
        return x.sin() * self.total


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(2, 2)
        self.counter = Counter()

    def forward(self, x):
        return self.counter(self.linear(x.exp()))


def tagged(module):
    graphs = (child.graph for child in module.modules() if hasattr(child, "graph"))
    return [node for graph in graphs for node in graph.nodes if node.meta.get("custom")]


def calls(nodes):
    nodes = (n for n in nodes if n.op == "call_function")
    return sorted((str(node.target), str(node.meta["custom"])) for node in nodes)


def tag(ep, make_tag):
    for node in ep.graph.nodes:
        node.meta["custom"] = make_tag(node)
    return ep


def by_name(node):
    return {"id": [node.name]}


class TestUnflattenKeepsCustomMeta(TestCase):
    def test_operators_keep_their_tags(self):
        x = torch.randn(2, 2)[0]
        ep = tag(export(Model(), (x,)), by_name)
        for program in (ep, ep.run_decompositions()):
            module = unflatten(program)
            self.assertEqual(calls(tagged(module)), calls(tagged(program.graph_module)))
            lists = [id(node.meta["custom"]["id"]) for node in tagged(module)]
            self.assertEqual(len(set(lists)), len(lists))
            self.assertEqual(module(x), unflatten(export(program.module(), (x,)))(x))

    def test_inputs_keep_their_tags(self):
        for preserved in ((), ("counter",)):
            ep = export(
                Model(), (torch.ones(2),), preserve_module_call_signature=preserved
            )
            module = unflatten(tag(ep, by_name))
            names = {}
            for node in tagged(module):
                names.setdefault(node.op, set()).add(node.meta["custom"]["id"][0])
            self.assertEqual(names["placeholder"], {"x"})
            self.assertEqual(
                names["get_attr"],
                {"p_linear_weight", "p_linear_bias", "b_counter_total"},
            )
            self.assertEqual(calls(tagged(module)), calls(tagged(ep.graph_module)))

    def test_tag_of_a_region_moves_to_the_call(self):
        ep, scales = export(Model(), (torch.ones(2),)), torch.ones(2)
        for node in ep.graph.nodes:
            if node.op == "call_function":
                node.meta["custom"] = {"scales": scales}
        nodes = tagged(unflatten(ep))
        self.assertEqual(
            [node.target for node in nodes],
            [torch.ops.aten.exp.default, "linear", "counter"],
        )
        self.assertTrue(all(node.meta["custom"]["scales"] is scales for node in nodes))

    def test_module_that_is_called_twice_stays_one(self):
        class Twice(torch.nn.Sequential):
            def forward(self, x):
                return self[0](self[0](x) + 1)

        model = Twice(torch.nn.Sigmoid())
        module = unflatten(tag(export(model, (torch.ones(2),)), by_name))
        self.assertEqual(len(list(module.children())), 1)
        self.assertEqual(
            [node.meta["custom"] for node in module.graph.find_nodes(op="call_module")],
            [{"id": ["sigmoid"]}, {"id": ["sigmoid_1"]}],
        )


if __name__ == "__main__":
    run_tests()
