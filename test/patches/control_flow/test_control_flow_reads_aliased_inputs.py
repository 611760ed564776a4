# Owner(s): ["oncall: export"]
from helpers import Function

import torch
from torch._higher_order_ops import map as map_rows
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


def combine_rows(x):
    return torch.cond(x.sum() > 0, lambda a, b: a * b, lambda a, b: a - b, (x[0], x[1]))


X = torch.arange(1.0, 7.0).view(2, 3)


class TestControlFlowReadsAliasedInputs(TestCase):
    def decomposed(self, function, **options):
        ep = export(Function(function), (torch.ones(2, 3),), **options)
        return ep.run_decompositions({}).module()

    def test_loop_reads_what_its_carries_start_from(self):
        def loop(x):
            return torch.while_loop(
                lambda i, a, b: i < 2,
                lambda i, a, b: (i + 1, a * x, b + x),
                (torch.zeros(()), x, x),
            )[1:]

        self.assertEqual(self.decomposed(loop)(X), (X**3, X * 3))

    def test_branch_reads_two_views(self):
        program = self.decomposed(combine_rows, strict=True)
        self.assertEqual(program(X), X[0] * X[1])
        self.assertEqual(program(-X), X[1] - X[0])

    def test_map_reads_what_it_maps(self):
        program = self.decomposed(lambda x: map_rows(lambda row: row / x.sum(0), x))
        self.assertEqual(program(X), X / X.sum(0))

    def test_eager_gradient(self):
        x = X.clone().requires_grad_()
        combine_rows(x).sum().backward()
        self.assertEqual(x.grad, X.flip(0))

    def test_write_to_an_alias_is_refused(self):
        def write(x):
            return map_rows(lambda row: row.add_(1) + x.sum(0), x)

        with self.assertRaisesRegex(Exception, "mutation|aliasing"), torch.no_grad():
            self.decomposed(write)

    def test_write_in_nested_control_flow_is_refused(self):
        def branch(a, b):
            c = torch.cond(a[0] > 0, lambda a: a.add_(1) * 2, lambda a: -a, (a,))
            return b + c

        def write(x):
            return torch.cond(x.sum() > 0, branch, lambda a, b: a + b, (x[:2], x[1:]))

        compiled = torch.compile(write, backend="aot_eager", fullgraph=True)
        with self.assertRaisesRegex(Exception, "mutation|aliasing|modifying"):
            with torch.no_grad():
                compiled(torch.ones(3))


if __name__ == "__main__":
    run_tests()
