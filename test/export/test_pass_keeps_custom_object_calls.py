# Owner(s): ["oncall: export"]

import re

import torch
from torch._export.pass_base import _ExportPassBaseDeprecatedDoNotUse as Pass
from torch._library.opaque_object import get_opaque_type_name, register_opaque_type
from torch._opaque_base import OpaqueBase
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class Gain(OpaqueBase):
    factor = 3


register_opaque_type(Gain, typ="reference")


class Amplifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = Gain()

    def forward(self, x):
        return torch.ops.pass_targets.amplify(self.gain, x) + 1


class TestPassKeepsCustomObjectCalls(TestCase):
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
            module = ep.module(check_guards=False)
            self.assertEqual(Pass()(module).graph_module(x), x * 3 + 1)


if __name__ == "__main__":
    run_tests()
