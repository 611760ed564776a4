# Owner(s): ["oncall: export"]
import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class Filled(torch.nn.Module):
    def forward(self, cache, row, count):
        cache = cache.clone()
        cache[0] = row
        return cache[: count.item()]


class TestDecomposeReturnedDataDependentView(TestCase):
    def test_slice_of_written_tensor(self):
        model, cache, row = Filled(), torch.randn(5, 2), torch.randn(2)
        ep = export(model, (cache, row, torch.tensor(2))).run_decompositions()
        program = ep.module()
        for count in torch.tensor([1, 4, -2, 9]):
            self.assertEqual(program(cache, row, count), model(cache, row, count))


if __name__ == "__main__":
    run_tests()
