# Owner(s): ["oncall: export"]
import io

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class ScaleRows(torch.nn.Module):
    def forward(self, packed, weight):
        return packed.view(-1, weight.shape[0]) * weight


def call(n):
    return torch.randn(3 * n), torch.randn(n)


class TestLoadedDerivedDimsDecompose(TestCase):
    def test_multiple_of_another_size(self):
        n = Dim("n", max=16)
        ep = export(ScaleRows(), call(6), dynamic_shapes=({0: 3 * n}, {0: n}))
        file = io.BytesIO()
        torch.export.save(ep, file)
        file.seek(0)
        module = torch.export.load(file).run_decompositions().module()
        args = call(4)
        self.assertEqual(module(*args), ScaleRows()(*args))
        with self.assertRaisesRegex(AssertionError, "Guard failed"):
            module(*call(17))


if __name__ == "__main__":
    run_tests()
