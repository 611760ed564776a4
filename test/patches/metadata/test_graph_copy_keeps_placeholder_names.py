# Owner(s): ["oncall: export"]
import copy

from helpers import save_and_load

import torch
from torch.export import export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


def names(graph):
    return [node.name for node in graph.nodes]


class TestGraphCopyKeepsPlaceholderNames(TestCase):
    def test_deep_copy_saves(self):
        model, x = torch.nn.Sequential(torch.nn.Linear(2, 3)), torch.randn(2)
        ep = export(model, (x,))
        duplicate = copy.deepcopy(ep)
        self.assertEqual(names(duplicate.graph), names(ep.graph))
        self.assertEqual(save_and_load(duplicate).module()(x), model(x))

    def test_mutated_argument(self):
        x = torch.tensor([-1.0, 2.0])
        ep = export(torch.nn.ReLU(inplace=True), (x.clone(),)).run_decompositions({})
        for module in (ep.module(), unflatten(ep), ep.run_decompositions({}).module()):
            argument = x.clone()
            self.assertEqual(module(argument), x.relu())
            self.assertEqual(argument, x.relu())

    def test_names_that_collide_with_the_replacement(self):
        class Model(torch.nn.Module):
            def forward(self, input, input_1, sum, max):
                with torch.no_grad():
                    difference = input - input_1
                return difference * sum.sum() + max, input

        args = (torch.randn(2), torch.randn(2), torch.randn(2), 3)
        ep = export(Model(), args)
        for program in (ep, copy.deepcopy(ep), save_and_load(ep)):
            program.validate()
            self.assertEqual(
                names(program.graph)[:4], ["input", "input_1", "sum", "max"]
            )
            self.assertEqual(program.graph_module(*args), Model()(*args))
            self.assertEqual(program.module()(*args), Model()(*args))
            self.assertEqual(unflatten(program)(*args), Model()(*args))

    def test_names_stay_unique(self):
        source = export(torch.nn.ReLU(), (torch.randn(2),)).graph
        graph = torch.fx.Graph()
        graph.graph_copy(source, {})
        graph.graph_copy(source, {})
        self.assertEqual(names(graph), ["input", "relu", "input_2", "relu_1"])


if __name__ == "__main__":
    run_tests()
