# Owner(s): ["oncall: export"]
from helpers import Function

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class TestStrictIndexListsStayDynamic(TestCase):
    def check(self, function, then=lambda ep: ep):
        shapes = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
        example, other = torch.randn(4, 7), torch.randn(5, 11)
        ep = export(Function(function), (example,), dynamic_shapes=shapes, strict=True)
        self.assertEqual(then(ep).module()(other), function(other))

    def test_first_and_last(self):
        self.check(
            lambda x: x[:, [0, x.size(1) - 1]], lambda ep: ep.run_decompositions()
        )

    def test_list_as_the_whole_index(self):
        self.check(lambda x: x[[-1, x.size(0) // 2]])

    def test_nested_list_and_tuple(self):
        self.check(lambda x: x[[[0], [x.size(0) - 1]], (1, x.size(1) - 1)])

    def test_tensors_in_the_list(self):
        self.check(lambda x: x[:, [x[0].argmax(), 0, x[0].argmin()]])

    def test_assignment(self):
        def function(x):
            x = x.clone()
            x[:, [0, x.size(1) - 1]] = 0
            x[[x.size(0) - 1]] += 1
            return x

        self.check(function)


if __name__ == "__main__":
    run_tests()
