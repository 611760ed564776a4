# Owner(s): ["oncall: export"]
import os
import tempfile
import unittest

from helpers import Function, save_and_load

import torch
from torch._higher_order_ops.hints_wrap import hints_wrapper
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.export.graph_signature import InputKind
from torch.nn.attention.flex_attention import flex_attention
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


def shuffle(row):
    return row[[2, 0, 1]] * torch.tensor(2.0)


def branch(x):
    return torch.cond(x.sum() > 0, shuffle, lambda y: y + torch.tensor([1, 2, 3]), (x,))


def branch_without_operands(x):
    return torch.cond(
        x.sum() > 0, lambda: torch.tensor([1.0, 2.0]), lambda: torch.zeros(2), ()
    )


def mutated_literal(x):
    return torch.cond(
        x.sum() > 0, lambda y: torch.tensor([1.0, 2.0, 3.0]).add_(y), torch.neg, (x,)
    )


def loop(x):
    return torch.while_loop(
        lambda i, y: i < torch.tensor(2),
        lambda i, y: (i + 1, shuffle(y)),
        (torch.tensor(0), x),
    )[1]


def scanned(x):
    rows = torch.stack([x, x + 1])
    return scan(lambda c, row: (c + shuffle(row), c * 2), torch.zeros(3), rows)[1]


def hinted(x):
    return hints_wrapper(shuffle, (x,), {}, hints={"outer": True})


def nested(x):
    with torch.no_grad():
        return map_rows(lambda row: loop(branch(row)), torch.stack([x, -x]))


region = torch.compiler.nested_compile_region(shuffle)


def shared_region(x):
    return region(region(x))


def attention(x):
    q = (x[:, None] * torch.ones(3, 16))[None, None]
    return flex_attention(
        q, q, q, score_mod=lambda s, b, h, i, j: s * torch.tensor([1.0, 0.5, 0.0])[j]
    )


X = torch.tensor([1.0, 2.0, 3.0])


def export(function, strict=False, x=X):
    torch._dynamo.reset()
    model = torch.nn.Sequential(Function(function))
    return torch.export.export(model, (x,), strict=strict)


class ConstantsTestCase(TestCase):
    def check(self, module, function, x=X):
        for value in (x, -x, x):
            self.assertEqual(module(value), function(value))

    def check_aot_inductor(self, function, x):
        with tempfile.TemporaryDirectory() as folder:
            path = torch._inductor.aoti_compile_and_package(
                export(function, x=x), package_path=os.path.join(folder, "model.pt2")
            )
            self.check(torch._inductor.aoti_load_package(path), function, x)


@instantiate_parametrized_tests
class TestLiftSubgraphConstants(ConstantsTestCase):
    def check_lifted(self, ep):
        for graph_module in ep.graph_module.modules():
            for node in graph_module.graph.find_nodes(op="get_attr"):
                self.assertNotIsInstance(
                    getattr(graph_module, node.target), torch.Tensor
                )

    @parametrize(
        "function",
        [
            branch,
            branch_without_operands,
            mutated_literal,
            loop,
            scanned,
            hinted,
            nested,
        ],
        name_fn=lambda f: f.__name__,
    )
    def test_decompose_and_save(self, function):
        ep = save_and_load(export(function))
        self.check_lifted(ep)
        self.check(save_and_load(ep.run_decompositions({})).module(), function)

    @parametrize("function", [branch, shared_region], name_fn=lambda f: f.__name__)
    def test_strict(self, function):
        ep = export(function, strict=True)
        self.check_lifted(ep)
        self.check(ep.run_decompositions({}).module(), function)

    def test_flex_attention(self):
        ep = export(attention)
        self.check_lifted(ep)
        self.check(ep.module(), attention)

    def test_constants_belong_to_the_calling_module(self):
        ep = export(branch)
        specs = ep.graph_signature.input_specs
        targets = [s.target for s in specs if s.kind == InputKind.CONSTANT_TENSOR]
        self.assertEqual(targets, [f"0.lifted_tensor_{i}" for i in range(3)])
        self.check(torch.export.unflatten(ep), branch)

    def test_with_aot_inductor(self):
        def function(x):
            return torch.cond(x[0] > 0, loop, lambda y: branch(-y), (x,))

        self.check_aot_inductor(function, X)


@unittest.skipUnless(torch.cuda.is_available(), "needs CUDA")
class TestLiftSubgraphConstantsCUDA(ConstantsTestCase):
    def test_with_aot_inductor(self):
        def function(x):
            return torch.cond(x.sum() > 0, shuffle, torch.neg, (x,))

        self.check_aot_inductor(function, X.cuda())


if __name__ == "__main__":
    run_tests()
