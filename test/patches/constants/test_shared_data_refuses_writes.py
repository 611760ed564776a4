# Owner(s): ["oncall: export"]

from helpers import Variadic

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


def sharing(then):
    def function(x):
        tensor, value = x * 2, x + 1
        tensor.data = value
        return then(tensor, value)

    return function


def writes_to_input(x):
    tensor = x * 2
    tensor.data = x
    return tensor.add_(1)


class TestSharedDataRefusesWrites(TestCase):
    def test_write_that_the_other_would_miss(self):
        for function in (
            sharing(lambda tensor, value: value.add_(1) * tensor),
            sharing(lambda tensor, value: (tensor[0].add_(1), value)),
            writes_to_input,
        ):
            with self.assertRaisesRegex(RuntimeError, "Cannot export a write"):
                export(Variadic(function), (torch.ones(2),), strict=False)

    def test_write_that_the_other_never_meets(self):
        for function in (
            sharing(lambda tensor, value: tensor.data.mul_(2) + tensor),
            sharing(lambda tensor, value: (tensor * 3, value.add_(1))),
        ):
            ep = export(Variadic(function), (torch.ones(2),), strict=False)
            self.assertEqual(
                ep.module()(torch.arange(2.0)), function(torch.arange(2.0))
            )


if __name__ == "__main__":
    run_tests()
