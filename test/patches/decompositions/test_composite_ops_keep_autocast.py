# Owner(s): ["oncall: export"]

import itertools

import torch
from torch._functorch.aot_autograd import aot_export_module
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


aten = torch.ops.aten


class Autocast(torch.nn.Module):
    def __init__(self, function, enabled=True):
        super().__init__()
        self.function, self.enabled = function, enabled

    def forward(self, a, b):
        with torch.autocast("cpu", dtype=torch.bfloat16, enabled=self.enabled):
            return self.function(a, b)


def product(a, b):
    return torch.einsum("ij,kj->ik", a, b)


class TestCompositeOpsKeepAutocast(TestCase):
    def lowered(self, model, table):
        args = torch.randn(4, 4), torch.randn(4, 4)
        ep = export(model, args).run_decompositions(table)
        torch.testing.assert_close(ep.module()(*args), model(*args))
        return {node.target for node in ep.graph.nodes}

    def test_preserved_op(self):
        self.lowered(Autocast(product), {})

    def test_decomposed_op(self):
        self.lowered(Autocast(product), None)

    def test_operands_of_two_dtypes(self):
        self.lowered(Autocast(lambda a, b: product(a @ b, b)), {})

    def test_custom_decomposition(self):
        table = {
            aten.einsum.default: lambda _, operands: operands[0].mm(operands[1].t())
        }
        self.assertIn(aten.mm.default, self.lowered(Autocast(product), table))

    def test_other_ops_are_still_preserved(self):
        def function(a, b):
            normalized = torch.nn.functional.layer_norm(a, (4,))
            outer = torch.einsum("ij,ij->ij", normalized, b)
            return torch.vstack([torch.nn.functional.linear(outer, b), b])

        kept = {aten.layer_norm.default, aten.einsum.default, aten.linear.default}
        kept.add(aten.vstack.default)
        self.assertTrue(kept <= self.lowered(Autocast(function), {}))
        self.assertIn(aten.einsum.default, self.lowered(Autocast(product, False), {}))

    def test_inference_mode(self):
        with torch.inference_mode():
            model = Autocast(lambda a, b: product(model.linear(a), b))
            model.linear = torch.nn.Linear(4, 4)
            for table in ({}, None):
                self.lowered(Autocast(product), table)
                self.lowered(model, table)

    def test_inference_mode_traces_the_dtype_of_the_result(self):
        def reads_dtype(op):
            return lambda a, b: a.to(op(a, b).dtype) * float(torch.tensor(2.0))

        args = torch.randn(4, 4), torch.randn(4, 4)
        for op, strict in itertools.product((product, torch.inner), (False, True)):
            with torch.inference_mode():
                model = Autocast(reads_dtype(op))
                module = export(model, args, strict=strict).module()
                torch.testing.assert_close(module(*args), model(*args))

    def test_inference_mode_in_the_trace_of_aot_inductor(self):
        with torch.inference_mode():
            model = Autocast(lambda a, b: product(model.linear(a), b))
            model.linear = torch.nn.Linear(4, 4)
            args = torch.randn(4, 4), torch.randn(4, 4)
            module = export(model, args).module(check_guards=False)
            module.graph.set_codegen(torch.fx.graph.CodeGen())
            module.recompile()
            gm, _ = aot_export_module(module, args, trace_joint=False)
            (got,) = gm(*model.parameters(), *args)
            torch.testing.assert_close(got, model(*args))


if __name__ == "__main__":
    run_tests()
