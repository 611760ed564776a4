# Owner(s): ["oncall: export"]


import torch
from torch._export.pass_base import (
    _ExportPassBaseDeprecatedDoNotUse as Pass,
    ExportPassBaseError,
)
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class TestPassKeepsInputGuards(TestCase):
    def test_module_keeps_its_guards(self):
        x = torch.randn(3)
        new = Pass()(export(torch.nn.Tanh(), (x,)).module()).graph_module
        self.assertEqual(new(x), x.tanh())
        with self.assertRaisesRegex(AssertionError, "Guard failed"):
            new(torch.randn(4))

    def test_other_modules_are_refused(self):
        gm = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.Tanh()))
        gm.meta["args"] = (torch.randn(3),)
        with self.assertRaisesRegex(ExportPassBaseError, "call_module"):
            Pass()(gm)


if __name__ == "__main__":
    run_tests()
