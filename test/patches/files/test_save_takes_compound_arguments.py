# Owner(s): ["oncall: export"]
import operator

from helpers import Function, save_and_load

import torch
from torch._higher_order_ops.while_loop import while_loop
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.export import Dim, export
from torch.nn.attention.flex_attention import flex_attention
from torch.testing._internal.common_utils import run_tests, TestCase


class TestSaveTakesCompoundArguments(TestCase):
    def check(self, function):
        shapes = ({0: Dim.DYNAMIC},)
        ep = export(Function(function), (torch.ones(5),), dynamic_shapes=shapes)
        loaded, x = save_and_load(ep), torch.randn(8)
        for program in (loaded, save_and_load(loaded.run_decompositions({}))):
            self.assertEqual(program.module()(x), function(x))

    def test_int_carried_by_while_loop(self):
        self.check(
            lambda x: while_loop(
                lambda i, v: i < 3, lambda i, v: (i + 1, v.sin() + i), (0, x)
            )[1]
        )

    def test_mixed_scalars(self):
        self.check(lambda x: torch._foreach_add([x, x.sin()], [1, 2.5]))

    def test_flex_attention(self):
        def function(x):
            return flex_attention(x, x, x, lambda score, b, h, q, k: score * 2)

        x = torch.randn(1, 1, 16, 16)
        ep = export(Function(function), (x,))
        self.assertEqual(save_and_load(ep).module()(x), ep.module()(x))

    def test_indexing_a_tensor(self):
        x = torch.randn(3, 4)
        for index in (1, (0, 1), [0, 1], (..., slice(1, None, 2), None)):
            ep = export(Function(torch.sin), (x,))
            placeholder, node, _ = ep.graph.nodes
            node.target, node.args = operator.getitem, (placeholder, index)
            node.meta["val"] = placeholder.meta["val"][index]
            self.assertEqual(save_and_load(ep).module()(x), x[index])

    def test_autocast_calls(self):
        x = torch.randn(2, 2)
        ep = export(Function(lambda x: x @ x), (x,))
        _, matmul, output = ep.graph.nodes
        with ep.graph.inserting_before(matmul):
            enter = ep.graph.call_function(_enter_autocast, ("cpu", torch.bfloat16))
        with ep.graph.inserting_before(output):
            leave = ep.graph.call_function(_exit_autocast, (enter,))
        enter.meta["val"] = leave.meta["val"] = None
        self.assertEqual(save_and_load(ep).module()(x).dtype, torch.bfloat16)
        self.assertFalse(torch.is_autocast_enabled("cpu"))


if __name__ == "__main__":
    run_tests()
