# Owner(s): ["oncall: export"]
import torch
from torch import nn
from torch.export import export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4))

    def forward(self, x, by):
        return x * self.weight + by


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = Shift()

    def forward(self, x, by):
        return self.shift(x, by).sin()


class Calls(nn.Module):
    """Calls one block, which has two names."""

    def __init__(self, *calls):
        super().__init__()
        self.a = self.b = Block()
        self.calls = calls

    def forward(self, x):
        for name, by in self.calls:
            x = getattr(self, name)(x, by) * 2
        return x


class TestUnflattenKeepsCallsApart(TestCase):
    def check(self, *calls, strict=False, preserve=()):
        model, x = Calls(*calls), torch.randn(2, 4)
        ep = export(model, (x,), strict=strict, preserve_module_call_signature=preserve)
        module = unflatten(ep)
        self.assertEqual(module(x), model(x))
        return module

    def test_calls_that_differ_only_in_a_child(self):
        self.check(("a", 1), ("a", 2))

    def test_names_that_differ_only_in_a_child(self):
        self.check(("a", 1), ("b", 2), strict=True)

    def test_each_name_is_called_twice(self):
        self.check(("a", 1), ("a", 1), ("b", 1), ("b", 1), strict=True)

    def test_preserved_child(self):
        self.check(("a", 1), ("a", 2), preserve=("a.shift",))
        self.check(("a", 1), ("b", 1), strict=True, preserve=("b.shift",))

    def test_preserved_child_counts_the_calls_of_each_name(self):
        calls = ("a", 1), ("b", 1), ("a", 2), ("b", 2)
        self.check(*calls, strict=True, preserve=("a.shift", "b.shift"))

    def test_equal_calls_still_share_a_module(self):
        module = self.check(("a", 1), ("a", 1))
        self.assertEqual([n for n, _ in module.named_modules() if "@" in n], [])
        module = self.check(("a", 1), ("b", 1), strict=True)
        self.assertIs(module.a, module.b)


if __name__ == "__main__":
    run_tests()
