# Owner(s): ["oncall: export"]
import torch
from torch import nn
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class Router(nn.Module):
    def __init__(self, convert):
        super().__init__()
        self.convert = convert
        self.gate = nn.Linear(4, 2)

    def forward(self, x):
        self.gate = self.convert(self.gate, x)
        return self.gate(x.to(self.gate.weight.dtype))


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.factor = nn.Buffer(torch.full((4,), 0.5))

    def forward(self, x):
        return x * self.double().factor


X = torch.linspace(-1, 2, 12).view(3, 4)


class TestExportSkipsIdleModuleConversion(TestCase):
    def test_idle_conversion_leaves_no_node(self):
        def convert(gate, x):
            return gate.to(torch.float32).to(x).to(device=x.device).float().cpu()

        def targets(ep):
            return [node.target for node in ep.graph.nodes]

        for strict in (False, True):
            ep = export(model := Router(convert), (X,), strict=strict)
            self.assertEqual(ep.module()(-X), model(-X))
            plain = export(Router(lambda gate, x: gate), (X,), strict=strict)
            self.assertEqual(targets(ep), targets(plain))

    def test_change_is_refused_by_name(self):
        model = nn.Sequential(Router(lambda gate, x: gate.to(torch.float64)))
        for strict in (False, True):
            with self.assertRaisesRegex(RuntimeError, r"'0\.gate\.weight'"):
                export(model, (X,), strict=strict)
            self.assertEqual(model[0].gate.weight.dtype, torch.float32)

    def test_write_is_not_taken_for_an_idle_conversion(self):
        model = Router(lambda gate, x: gate._apply(lambda t: t.mul_(2)))
        with self.assertRaisesRegex(RuntimeError, r"'gate\.weight'"):
            export(model, (X,))

    def test_buffers_are_still_converted(self):
        self.assertEqual(export(Scale(), (X,)).module()(X), X.double() / 2)

    def test_conversion_back_is_not_idle(self):
        class ThereAndBack(Scale):
            def forward(self, x):
                return x * self.double().factor, x * self.float().factor

        ep = export(ThereAndBack(), (X,), strict=True)
        self.assertEqual(ep.module()(X), (X.double() / 2, X / 2))


if __name__ == "__main__":
    run_tests()
