# Owner(s): ["oncall: export"]
import io
import math
import operator

import torch
from torch._export.verifier import Verifier
from torch._higher_order_ops.while_loop import while_loop
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.export import Dim, export
from torch.nn.attention.flex_attention import flex_attention
from torch.testing._internal.common_utils import run_tests, TestCase


def save_and_load(ep):
    file = io.BytesIO()
    torch.export.save(ep, file)
    file.seek(0)
    return torch.export.load(file)


class Lambda(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def export_dynamic(function):
    return export(Lambda(function), (torch.ones(5),), dynamic_shapes=({0: Dim.AUTO},))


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


class TestOperators(TestCase):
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


class TestArguments(TestCase):
    def check(self, function):
        shapes = ({0: Dim.DYNAMIC},)
        ep = export(Lambda(function), (torch.ones(5),), dynamic_shapes=shapes)
        loaded, x = save_and_load(ep), torch.randn(8)
        for program in (loaded, save_and_load(loaded.run_decompositions({}))):
            self.assertEqual(program.module()(x), function(x))

    def test_int_carried_by_while_loop(self):
        self.check(
            lambda x: while_loop(
                lambda i, v: i < 3, lambda i, v: (i + 1, v.sin() + i), (0, x)
            )[1]
        )

    def test_symbolic_float_and_bool_enter_a_subgraph(self):
        def function(x):
            n = x.shape[0]
            ratio, is_long = n / 2, n > 6
            y = x * ratio * torch.sym_ite(is_long, n, 2 * n)
            with torch.no_grad():
                return y * ratio + torch.sym_ite(is_long, 3 * n, n)

        self.check(function)

    def test_mixed_scalars(self):
        self.check(lambda x: torch._foreach_add([x, x.sin()], [1, 2.5]))

    def test_flex_attention(self):
        def function(x):
            return flex_attention(x, x, x, lambda score, b, h, q, k: score * 2)

        x = torch.randn(1, 1, 16, 16)
        ep = export(Lambda(function), (x,))
        self.assertEqual(save_and_load(ep).module()(x), ep.module()(x))

    def test_string_output(self):
        self.check(lambda x: (x + 1, "label"))

    def test_indexing_a_tensor(self):
        x = torch.randn(3, 4)
        for index in (1, (0, 1), [0, 1], (..., slice(1, None, 2), None)):
            ep = export(Lambda(torch.sin), (x,))
            placeholder, node, _ = ep.graph.nodes
            node.target, node.args = operator.getitem, (placeholder, index)
            node.meta["val"] = placeholder.meta["val"][index]
            self.assertEqual(save_and_load(ep).module()(x), x[index])

    def test_autocast_calls(self):
        x = torch.randn(2, 2)
        ep = export(Lambda(lambda x: x @ x), (x,))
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
