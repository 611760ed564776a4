# Owner(s): ["oncall: export"]
from helpers import Stateful, three_calls

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class TestDecompositionKeepsNeededCopies(TestCase):
    def check(self, step, dtype=torch.float32):
        ep = export(Stateful(step, dtype), (torch.ones(2, 2),)).run_decompositions({})
        self.assertEqual(three_calls(ep.module()), three_calls(Stateful(step, dtype)))
        return [node.target for node in ep.graph.nodes]

    def test_cast(self):
        self.check(lambda m, x: x - m.a.copy_(x), torch.int64)

    def test_broadcast(self):
        self.check(lambda m, x: m.a.copy_(x[0]).sum())

    def test_strides(self):
        self.check(lambda m, x: m.a.copy_(x.t()).view(4) + 1)

    def test_source_that_is_overwritten(self):
        def step(m, x):
            m.b.copy_(m.a.t())
            m.a.add_(x)
            return x + 1

        self.check(step)

    def test_source_that_is_returned_or_stored_twice(self):
        def step(m, x):
            y = x * 2
            m.a.copy_(y)
            m.b.copy_(y)
            return y

        self.check(step)

    def test_plain_copy_is_still_removed(self):
        targets = self.check(lambda m, x: m.a.copy_(m.a + x) * 2)
        self.assertNotIn(torch.ops.aten.copy.default, targets)


if __name__ == "__main__":
    run_tests()
