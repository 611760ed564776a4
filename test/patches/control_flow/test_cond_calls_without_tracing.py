# Owner(s): ["oncall: export"]
from helpers import Function, save_and_load

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


def three_largest(x):
    mask = x.detach() > 0

    def largest(x):
        kept = x[mask]
        torch._check(kept.shape[0] >= 3)
        return kept.topk(3).values.sum()

    return torch.cond(mask.sum() >= 3, largest, lambda x: x.sum().mul_(2), (x,))


class TestCondCallsWithoutTracing(TestCase):
    def test_other_side_is_not_valid_at_these_sizes(self):
        shapes = ({0: Dim.DYNAMIC},)
        ep = export(Function(three_largest), (torch.ones(5),), dynamic_shapes=shapes)
        for program in (ep, save_and_load(ep)):
            x = torch.ones(2, requires_grad=True)
            self.assertEqual(program.module()(x), torch.tensor(4.0))

    def test_write_to_an_operand_is_still_refused(self):
        graph = torch.fx.Graph()
        view = graph.call_function(torch.ops.aten.t.default, (graph.placeholder("x"),))
        written = graph.call_function(torch.ops.aten.relu_.default, (view,))
        graph.output((graph.call_function(torch.ops.aten.sin.default, (written,)),))
        side = torch.fx.GraphModule({}, graph)
        x = torch.ones(2, 2, requires_grad=True) * 2
        with self.assertRaisesRegex(RuntimeError, "in-place"):
            torch.ops.higher_order.cond(torch.tensor(True), side, side, (x,))


if __name__ == "__main__":
    run_tests()
