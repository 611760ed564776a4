# Owner(s): ["oncall: export"]
import copy

from helpers import Chunked

import torch
from torch.export import Dim, export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.chunked = Chunked()

    def forward(self, *pair, bias):
        return self.chunked(pair[1]) + pair[0] + bias


def unflattened(strict=False):
    shapes = {"pair": (None, {0: Dim.AUTO}), "bias": None}
    one = torch.ones(1)
    ep = export(
        Model(),
        (one, torch.ones(8)),
        {"bias": one + 1},
        dynamic_shapes=shapes,
        strict=strict,
    )
    return unflatten(ep)


def call(module, length):
    return module(torch.ones(1), torch.ones(length), bias=torch.ones(1))


class TestUnflattenChecksGuards(TestCase):
    def test_guard_is_checked(self):
        for strict in (False, True):
            module = unflattened(strict)
            with self.assertRaisesRegex(AssertionError, "Guard failed: pair_1.size"):
                call(module, 7)
            self.assertEqual(call(module, 12), call(Model(), 12))
            self.assertEqual([name for name, _ in module.named_children()], ["chunked"])

    def test_check_can_be_turned_off(self):
        module = unflattened()
        module.check_input_constraints = False
        self.assertEqual(call(module, 7), torch.full((7,), 4.0))

    def test_checker_can_be_copied(self):
        module = unflattened()
        module._guard_checker = copy.deepcopy(module._guard_checker)
        with self.assertRaisesRegex(AssertionError, "Guard failed"):
            call(module, 7)

    def test_compiles(self):
        compiled = torch.compile(unflattened(), backend="eager")
        self.assertEqual(call(compiled, 12), call(Model(), 12))


if __name__ == "__main__":
    run_tests()
