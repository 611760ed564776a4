# Owner(s): ["oncall: export"]
import numpy as np
from helpers import Variadic

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


def changes_the_array(x):
    array = np.zeros(2, dtype=np.float32)
    result = x + torch.from_numpy(array)
    array[0] = 1
    return result


def writes_through_another_tensor(x):
    array = np.zeros(2, dtype=np.float32)
    torch.from_numpy(array).add_(x)
    return x + torch.from_numpy(array)


class TestChangedArraysAreRefused(TestCase):
    def test_change_that_the_graph_would_miss(self):
        for function in (changes_the_array, writes_through_another_tensor):
            with self.assertRaisesRegex(RuntimeError, "Cannot export an array"):
                export(Variadic(function), (torch.ones(2),), strict=False)

    def test_array_that_is_filled_before_its_use(self):
        def function(x):
            array = np.zeros(2, dtype=np.float32)
            shared = torch.from_numpy(array).view(1, 2)
            array[0] = 1
            return shared.add_(x) + shared

        module = export(Variadic(function), (torch.ones(2),), strict=False).module()
        self.assertEqual(module(torch.arange(2.0)), function(torch.arange(2.0)))


if __name__ == "__main__":
    run_tests()
