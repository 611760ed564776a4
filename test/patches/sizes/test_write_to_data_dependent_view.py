# Owner(s): ["oncall: export"]
import torch
from torch.export import export
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


def scale_first_rows(y, n):
    y[:n].mul_(0.5)
    return y


def clear_last_columns(y, n):
    y[:, n:] = 0
    return y


def clear_row(y, n):
    y[n] = 0
    return y


def read_view_of_written_base(y, n):
    rows = y[:n]
    y.mul_(2)
    return rows[rows > 0]


WRITES = scale_first_rows, clear_last_columns, read_view_of_written_base


class Model(torch.nn.Module):
    def __init__(self, write):
        super().__init__()
        self.linear, self.write = torch.nn.Linear(4, 4), write

    def forward(self, x, count):
        return self.write(self.linear(x), count.item())


@instantiate_parametrized_tests
class TestWriteToDataDependentView(TestCase):
    @parametrize("write", WRITES, name_fn=lambda write: write.__name__)
    def test_follows_the_bound(self, write):
        model, x = Model(write), torch.randn(5, 4)
        ep = export(model, (x, torch.tensor(2)))
        for program in (ep.module(), ep.run_decompositions().module()):
            for count in torch.tensor([0, 1, 4, -2]):
                self.assertEqual(program(x, count), model(x, count))

    def test_follows_the_index(self):
        """To decompose it takes select_scatter_takes_data_dependent_index."""
        model, x = Model(clear_row), torch.randn(5, 4)
        program = export(model, (x, torch.tensor(2))).module()
        for index in torch.tensor([0, 4, -2]):
            self.assertEqual(program(x, index), model(x, index))

    def test_gradient(self):
        model, x = Model(scale_first_rows), torch.randn(5, 4, requires_grad=True)
        program = export(model, (x, torch.tensor(2))).module()
        got, expected = (
            torch.autograd.grad(module(x, torch.tensor(3)).sum(), x)
            for module in (program, model)
        )
        self.assertEqual(got, expected)


if __name__ == "__main__":
    run_tests()
