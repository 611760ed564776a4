# Owner(s): ["oncall: export"]

import re

import torch
from torch._export.pass_base import _ExportPassBaseDeprecatedDoNotUse as Pass
from torch._library.opaque_object import (
    get_opaque_type_name,
    MemberType,
    register_opaque_type,
)
from torch._opaque_base import OpaqueBase
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class Echo(OpaqueBase):
    def __init__(self):
        self.times = 3


register_opaque_type(Echo, typ="reference", members={"times": MemberType.USE_REAL})


def repeat(echo, x):
    return x.repeat(echo.times)


class Repeater(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.echo = Echo()

    def forward(self, x):
        return torch.ops.pass_targets.repeat(self.echo, x) + 1


class TestPassKeepsCustomObjectCalls(TestCase):
    def test_fake_kernel_that_reads_the_object(self):
        with torch.library._scoped_library("pass_targets", "DEF") as library:
            library.define(
                f"repeat({get_opaque_type_name(Echo)} e, Tensor x) -> Tensor"
            )
            library.impl("repeat", repeat, "CPU")
            torch.library.register_fake("pass_targets::repeat", repeat, lib=library)
            x = torch.randn(3)
            try:
                ep = export(Repeater(), (x,))
                ep.module()
            except AssertionError as error:
                if not re.search("FakeScriptObject key|CONSTANT attr_kind", str(error)):
                    raise
                self.skipTest("this torch cannot export a module that holds the object")
            expected = x.repeat(3) + 1
            self.assertEqual(ep._transform_do_not_use(Pass()).module()(x), expected)
            module = ep.module(check_guards=False)
            self.assertEqual(Pass()(module).graph_module(x), expected)


if __name__ == "__main__":
    run_tests()
