# Owner(s): ["oncall: export"]

import re

import torch
from torch._export.pass_base import (
    _ExportPassBaseDeprecatedDoNotUse as Pass,
    ExportPassBaseError,
)
from torch._functorch import predispatch
from torch._library.opaque_object import get_opaque_type_name, register_opaque_type
from torch._opaque_base import OpaqueBase
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


class Gain(OpaqueBase):
    factor = 3


register_opaque_type(Gain, typ="reference")


class Amplifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = Gain()

    def forward(self, x):
        return torch.ops.pass_targets.amplify(self.gain, x) + 1


def call_on_number(target, **kwargs):
    graph = torch.fx.Graph()
    number = graph.placeholder("number")
    number.meta["val"] = 2.718
    graph.output(graph.call_function(target, (number,), kwargs))
    return torch.fx.GraphModule({}, graph)


class TestPassAcceptsExportedTargets(TestCase):
    def assert_identity(self, function, *args, shapes=None):
        ep = export(Function(function), args, dynamic_shapes=shapes)
        new = ep._transform_do_not_use(Pass())
        self.assertEqual(new.graph_module.code, ep.graph_module.code)
        self.assertEqual(new.module()(*args), function(*args))
        self.assertIsNone(torch._C._functorch.peek_interpreter_stack())

    def test_builtin_keyword_arguments(self):
        class WithOldCallback(Pass):
            def call_sym(self, target, args, meta):
                return super().call_sym(target, args, meta)

        new = WithOldCallback()(call_on_number(round, ndigits=1)).graph_module
        self.assertEqual(new(2.718), 2.7)

    def test_module_keeps_its_guards(self):
        x = torch.randn(3)
        new = Pass()(export(torch.nn.Tanh(), (x,)).module()).graph_module
        self.assertEqual(new(x), x.tanh())
        with self.assertRaisesRegex(AssertionError, "Guard failed"):
            new(torch.randn(4))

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

    def test_custom_object(self):
        with torch.library._scoped_library("pass_targets", "DEF") as library:
            library.define(
                f"amplify({get_opaque_type_name(Gain)} g, Tensor x) -> Tensor"
            )
            library.impl("amplify", lambda gain, x: x * gain.factor, "CPU")
            torch.library.register_fake(
                "pass_targets::amplify", lambda gain, x: x.clone(), lib=library
            )
            x = torch.randn(3)
            try:
                ep = export(Amplifier(), (x,))
                ep.module()
            except AssertionError as error:
                if not re.search("FakeScriptObject key|CONSTANT attr_kind", str(error)):
                    raise
                self.skipTest("this torch cannot export a module that holds the object")
            self.assertEqual(ep._transform_do_not_use(Pass()).module()(x), x * 3 + 1)
            self.assertEqual(Pass()(ep.module()).graph_module(x), x * 3 + 1)

    def test_other_targets_are_refused(self):
        with self.assertRaisesRegex(ExportPassBaseError, "Unsupported target"):
            Pass()(call_on_number(torch.is_tensor))
        gm = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.Tanh()))
        gm.meta["args"] = (torch.randn(3),)
        with self.assertRaisesRegex(ExportPassBaseError, "call_module"):
            Pass()(gm)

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
