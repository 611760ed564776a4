# Owner(s): ["oncall: export"]


from helpers import call_on_number, Variadic

import torch
from torch._export.pass_base import (
    _ExportPassBaseDeprecatedDoNotUse as Pass,
    ExportPassBaseError,
)
from torch._functorch import predispatch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class TestPassAcceptsExportedTargets(TestCase):
    def assert_identity(self, function, *args, shapes=None):
        ep = export(Variadic(function), args, dynamic_shapes=shapes)
        new = ep._transform_do_not_use(Pass())
        self.assertEqual(new.graph_module.code, ep.graph_module.code)
        self.assertEqual(new.module()(*args), function(*args))
        self.assertIsNone(torch._C._functorch.peek_interpreter_stack())

    def test_sym_sum(self):
        self.assert_identity(
            lambda x: x.new_ones(torch.sym_sum([*x.shape, 1])),
            torch.randn(2, 3),
            shapes=(((Dim.DYNAMIC, Dim.DYNAMIC),),),
        )

    def test_vmap(self):
        self.assert_identity(
            torch.vmap(torch.vmap(torch.dot)), *torch.randn(2, 2, 3, 4)
        )

    def test_jvp(self):
        if not hasattr(predispatch, "_make_dual"):
            self.skipTest("this torch does not export jvp")
        self.assert_identity(
            lambda x, t: torch.func.jvp(torch.exp, (x,), (t,)),
            torch.randn(3),
            torch.randn(3),
        )

    def test_other_targets_are_refused(self):
        with self.assertRaisesRegex(ExportPassBaseError, "Unsupported target"):
            Pass()(call_on_number(torch.is_tensor))

    def test_subgraph_in_another_ir_is_left_alone(self):
        class Region(torch.nn.Module):
            def forward(self, x):
                with torch.no_grad():
                    y = x.sin()
                return x + y

        x = torch.randn(3)
        gm = export(Region(), (x,)).graph_module
        (body,) = gm.children()
        _, sin, _ = body.graph.nodes
        sin.target = torch.cos
        body.recompile()
        with self.assertLogs("torch._export.pass_base"):
            new = Pass()(gm).graph_module
        self.assertEqual(new(x), (x + x.cos(),))


if __name__ == "__main__":
    run_tests()
