# Owner(s): ["oncall: export"]
import copy

from helpers import save_and_load

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class TestLoadReturnsLeafTensors(TestCase):
    def test_inline_constant_exports_again(self):
        class Model(torch.nn.Module):
            def forward(self, x):
                return x + torch.tensor([1.0, 2.0])

        x = torch.randn(2)
        loaded = save_and_load(export(Model(), (x,)))
        again = export(loaded.module(), (x,), strict=False)
        self.assertEqual(again.module()(x), Model()(x))

    def test_buffer_that_shares_storage_with_a_parameter(self):
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.randn(2, 2))
                self.register_buffer("row", self.weight.detach()[0])

            def forward(self, x):
                return x @ self.weight + self.row

        model, x = Model(), torch.randn(2)
        loaded = save_and_load(export(model, (x,)))
        weight, row = loaded.state_dict["weight"], loaded.state_dict["row"]
        self.assertFalse(row.requires_grad)
        self.assertEqual(row.data_ptr(), weight.data_ptr())
        self.assertEqual(copy.deepcopy(loaded).module()(x), model(x))


if __name__ == "__main__":
    run_tests()
