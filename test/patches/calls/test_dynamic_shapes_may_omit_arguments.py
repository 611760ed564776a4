# Owner(s): ["oncall: export"]
import torch
from torch._dynamo.exc import UserError
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class Model(torch.nn.Module):
    def forward(self, cache, x, scale=1):
        return x * scale + cache["keys"][0].sum() - cache["keys"][1].sum()


def cache(length=3):
    return {"keys": [torch.randn(length), torch.randn(length)]}


class TestDynamicShapesMayOmitArguments(TestCase):
    def test_omitted_arguments_are_static(self):
        for strict in (False, True):
            module = export(
                Model(),
                (cache(), torch.randn(4)),
                {"scale": 2},
                dynamic_shapes={"x": {0: Dim("length")}},
                strict=strict,
            ).module()
            inputs = cache(), torch.randn(7)
            self.assertEqual(module(*inputs, scale=2), Model()(*inputs, scale=2))
            with self.assertRaisesRegex((AssertionError, RuntimeError), "== 3|to 3"):
                module(cache(5), torch.randn(7), scale=2)

    def test_unknown_name_is_refused(self):
        with self.assertRaisesRegex(UserError, r"here they are \['y'\]"):
            export(
                Model(), (cache(), torch.randn(4)), dynamic_shapes={"y": {0: Dim("n")}}
            )


if __name__ == "__main__":
    run_tests()
