# Owner(s): ["oncall: export"]
import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class SetColumn(torch.nn.Module):
    def forward(self, x, column, index):
        x = x.clone()
        x.select(1, index.item()).copy_(column)
        return x


class TestSelectScatterTakesDataDependentIndex(TestCase):
    def test_index_of_either_sign(self):
        model, x, column = SetColumn(), torch.randn(2, 5), torch.randn(2)
        ep = export(model, (x, column, torch.tensor(1))).run_decompositions()
        program = ep.module()
        for index in torch.tensor([0, 4, -1, -5]):
            self.assertEqual(program(x, column, index), model(x, column, index))
        for index in torch.tensor([5, -6]):
            with self.assertRaises((IndexError, RuntimeError)):
                program(x, column, index)


if __name__ == "__main__":
    run_tests()
