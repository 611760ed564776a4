# Owner(s): ["oncall: export"]
import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


def sum_of_tail(x, count):
    y = x * 2
    y[-1] = x[0]
    return y[count.item() :].sum()


class Model(torch.nn.Module):
    def forward(self, x, count):
        return torch.cond(x.sum() > 0, sum_of_tail, lambda x, _: x.sum(), (x, count))


class TestSizesOfStaleViewsAreTraced(TestCase):
    def test_slice_after_a_write_in_cond(self):
        x = torch.rand(4, 4)
        ep = export(Model(), (x, torch.tensor(2)))
        program = ep.run_decompositions().module()
        for count in torch.tensor([0, 1, -1, 9]):
            self.assertEqual(program(x, count), sum_of_tail(x, count))
        self.assertEqual(program(-x, count), -x.sum())


if __name__ == "__main__":
    run_tests()
