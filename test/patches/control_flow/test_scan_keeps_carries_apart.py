# Owner(s): ["oncall: export"]
import torch
from torch._higher_order_ops.scan import scan
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class TwoCarries(torch.nn.Module):
    def forward(self, x):
        def step(carries, row):
            total, product = carries
            return (total + row, product * row), row + 1

        ones = torch.ones(2)
        return scan(step, (ones, ones), x)[0]


class ReadsItsStart(torch.nn.Module):
    def forward(self, x):
        start = x.sum(0)
        return scan(lambda total, row: (total + start * row, row + 1), start, x)[0]


X = torch.arange(1.0, 7.0).view(3, 2)


class TestScanKeepsCarriesApart(TestCase):
    def test_two_carries_start_from_one_tensor(self):
        for strict in (False, True):
            program = export(TwoCarries(), (torch.ones(3, 2),), strict=strict).module()
            self.assertEqual(program(X), (X.sum(0) + 1, X.prod(0)))

    def test_body_reads_what_the_carry_starts_from(self):
        program = export(ReadsItsStart(), (torch.ones(3, 2),)).module()
        self.assertEqual(program(X), X.sum(0) + X.sum(0) ** 2)


if __name__ == "__main__":
    run_tests()
