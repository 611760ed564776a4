# Owner(s): ["module: higher order operators"]
import inspect
import unittest

from helpers import Function

import torch
from torch._higher_order_ops.map import map as map_rows, map_impl
from torch._higher_order_ops.scan import scan
from torch._higher_order_ops.while_loop import while_loop_op
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


def counts_steps(x):
    steps, y = torch.while_loop(
        lambda i, y: y.sum() < 20, lambda i, y: (i + 1, y * 2), (torch.tensor(0), x)
    )
    return y * steps.item()


def may_not_run(x):
    (flag,) = torch.while_loop(
        lambda flag: flag < x[0] - 2,
        lambda flag: (torch.tensor(9),),
        (torch.tensor(0),),
    )
    return x + flag.item()


def reads_scan_carry(x):
    count, ys = scan(lambda i, row: (i + 1, row + i.item()), torch.tensor(0), x)
    return ys * count.item()


def writes_in_branch(x):
    count = torch.tensor(1)

    def counting(y):
        count.add_(1)
        return y + 1

    y = torch.cond(x[0] > 2, counting, lambda y: y - 1, (x,))
    return y * count.item()


def writes_in_loop(x):
    count = torch.tensor(1)

    def body(i):
        count.add_(2)
        return (i + 1,)

    (i,) = torch.while_loop(lambda i: i < x[0], body, (torch.tensor(0),))
    return x * count.item() + i


def writes_mapped_row(x):
    rows = torch.tensor([1])
    y = map_rows(lambda row: row.add_(1) * 2, rows)
    return x * rows.item() + y


def accepts_mutation(op):
    return "mutated_arg_indices" in inspect.signature(op.__call__).parameters


EXAMPLE, OTHER = torch.tensor([1.0, 2.0]), torch.tensor([3.0, 5.0])


def compile_whole(function):
    return torch.compile(function, backend="aot_eager", fullgraph=True)


TRACERS = {
    "compile": compile_whole,
    "export": lambda function: torch.export.export(
        Function(function), (EXAMPLE,), strict=False
    ).module(),
}


@instantiate_parametrized_tests
class TestControlFlowHidesConstants(TestCase):
    def check(self, function, tracer):
        torch._dynamo.reset()
        with torch._dynamo.config.patch(capture_scalar_outputs=True):
            traced = TRACERS[tracer](function)
            for x in (EXAMPLE, OTHER):
                self.assertEqual(traced(x), function(x))

    @parametrize(
        "function",
        [counts_steps, may_not_run, reads_scan_carry],
        name_fn=lambda f: f.__name__,
    )
    @parametrize("tracer", TRACERS)
    def test_carry(self, function, tracer):
        self.check(function, tracer)

    @unittest.skipUnless(accepts_mutation(while_loop_op), "subgraphs cannot mutate")
    @parametrize(
        "function", [writes_in_branch, writes_in_loop], name_fn=lambda f: f.__name__
    )
    @parametrize("tracer", TRACERS)
    @torch.no_grad()
    def test_outer_constant_is_written(self, function, tracer):
        self.check(function, tracer)

    @unittest.skipUnless(accepts_mutation(map_impl), "map cannot mutate")
    @torch.no_grad()
    def test_mapped_constant_is_written(self):
        self.check(writes_mapped_row, "compile")

    def test_loop_that_reads_and_writes_a_constant_is_refused(self):
        def function(x):
            scale = torch.tensor(2)

            def body(y):
                y = y * scale.item()
                scale.add_(1)
                return (y,)

            return while_loop_op(lambda y: y.sum() < 50, body, (x,), ())

        with self.assertRaisesRegex(RuntimeError, "only be right in the first"):
            with FakeTensorMode(shape_env=ShapeEnv()):
                function(torch.empty(2))

    @unittest.skipUnless(accepts_mutation(while_loop_op), "subgraphs cannot mutate")
    @parametrize("same", [False, True])
    @torch.no_grad()
    def test_only_a_read_of_the_mutated_constant_is_refused(self, same):
        def function(x):
            limit, hits = torch.tensor(2), torch.tensor(1)

            def goes_on(i, y):
                return i < ((hits if same else limit) + 1).item()

            def body(i, y):
                y = y + (hits * 2)
                hits.mul_(-1)
                return i + 1, y

            return torch.while_loop(goes_on, body, (torch.tensor(0), x))[1]

        if same:
            with self.assertRaisesRegex(RuntimeError, "only be right in the first"):
                self.check(function, "compile")
        else:
            torch._dynamo.reset()
            self.assertEqual(compile_whole(function)(OTHER), OTHER + 2)

    def test_constants_still_fold_in_a_subgraph(self):
        def function(x):
            outer = torch.tensor(2)

            def branch(y):
                inner = torch.tensor(1).add_(2)
                return y + outer if inner.item() == 3 else y + 5

            y = torch.cond(x[0] > 2, branch, lambda y: y - 1, (x,))
            return y * 2 if outer.add_(1).item() == 3 else y + 7

        self.check(function, "compile")


if __name__ == "__main__":
    run_tests()
