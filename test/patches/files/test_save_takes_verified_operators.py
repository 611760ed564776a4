# Owner(s): ["oncall: export"]
import math
import operator

from helpers import Function, save_and_load

import torch
from torch._export.verifier import Verifier
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


def export_dynamic(function):
    return export(Function(function), (torch.ones(5),), dynamic_shapes=({0: Dim.AUTO},))


def operands(op, size, ratio, flag):
    if op in (math.ceil, math.floor, math.trunc, round, torch.sym_int):
        return (ratio,)
    if op in (operator.neg, operator.abs, torch.sym_float, torch.sym_sqrt):
        return (size,)
    if op in (operator.not_, torch.sym_not):
        return (flag,)
    return {torch.sym_ite: (flag, size, size), torch.sym_sum: ([size, 2],)}.get(
        op, (size, 2)
    )


def call(graph, op, args):
    with graph.inserting_before(graph.output_node()):
        node = graph.call_function(op, args)
    node.meta["val"] = op(*torch.fx.map_arg(args, lambda arg: arg.meta["val"]))
    return node


def results(ep, x):
    interpreter = torch.fx.Interpreter(ep.graph_module, garbage_collect_values=False)
    interpreter.run(x)
    return [
        (n.target, v) for n, v in interpreter.env.items() if n.op == "call_function"
    ]


class TestSaveTakesVerifiedOperators(TestCase):
    def test_the_verifiers_list(self):
        ep = export_dynamic(lambda x: x + 1)
        (x,) = ep.graph.find_nodes(op="placeholder")
        size = call(ep.graph, torch.ops.aten.sym_size.int, (x, 0))
        ratio = call(ep.graph, operator.truediv, (size, 3))
        flag = call(ep.graph, operator.gt, (size, 6))
        sym = ("int", "float", "ite", "max", "min", "not", "sqrt", "sum")
        for op in (
            *Verifier().allowed_builtin_ops(),
            *(getattr(torch, f"sym_{name}") for name in sym),
        ):
            if op is not operator.getitem:
                call(ep.graph, op, operands(op, size, ratio, flag))
        call(ep.graph, round, (ratio, 1))
        call(ep.graph, operator.mul, (x, size))
        call(ep.graph, operator.abs, (x,))
        loaded = save_and_load(ep)
        for length in (4, 8):
            x = torch.randn(length)
            self.assertEqual(results(loaded, x), results(ep, x))

    def test_sizes_of_tensors(self):
        def function(x):
            n = x.shape[0]
            sizes = math.ceil(n / 3), math.floor(torch.sym_sqrt(n)), n | 1, abs(n - 7)
            return [x.new_ones(size + 2) for size in sizes]

        loaded = save_and_load(export_dynamic(function))
        x = torch.randn(10)
        self.assertEqual(loaded.module()(x), function(x))
        self.assertEqual(save_and_load(loaded).module()(x), function(x))


if __name__ == "__main__":
    run_tests()
