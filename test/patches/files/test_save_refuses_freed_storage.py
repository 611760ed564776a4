# Owner(s): ["oncall: export"]
import io

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class Model(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = weight

    def forward(self, x):
        return x @ self.weight


def save(ep):
    file = io.BytesIO()
    torch.export.save(ep, file)
    file.seek(0)
    return file


class TestSaveRefusesFreedStorage(TestCase):
    def assert_refused(self, weight, size):
        ep = export(Model(weight), (torch.randn(4),))
        weight.untyped_storage().resize_(size)
        message = f"'weight'.* needs 64 bytes, but its storage has {size}"
        with self.assertRaisesRegex(RuntimeError, message):
            save(ep)

    def test_transposed_parameter(self):
        self.assert_refused(torch.nn.Parameter(torch.randn(4, 4).t()), 0)

    def test_shrunk_parameter(self):
        self.assert_refused(torch.nn.Parameter(torch.randn(4, 4)), 8)

    def test_constant(self):
        self.assert_refused(torch.randn(4, 4), 0)

    def test_small_storages_that_hold_their_values(self):
        x = torch.randn(4)
        for weight in (torch.randn(1).expand(4, 4), torch.empty(4, 0)):
            model = Model(torch.nn.Parameter(weight))
            loaded = torch.export.load(save(export(model, (x,))))
            self.assertEqual(loaded.module()(x), model(x))

    def test_weight_restored_after_export(self):
        model, x = Model(torch.nn.Parameter(torch.randn(4, 4))), torch.randn(4)
        model.weight.untyped_storage().resize_(0)
        ep = export(model, (x,))
        model.weight.untyped_storage().resize_(64)
        model.weight.data.copy_(torch.eye(4))
        self.assertEqual(torch.export.load(save(ep)).module()(x), x)


if __name__ == "__main__":
    run_tests()
