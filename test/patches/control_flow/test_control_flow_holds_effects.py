# Owner(s): ["oncall: export"]
import contextlib
import io
import itertools

from helpers import Function

import torch
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops.effects import _EffectType, _register_effectful_op
from torch._higher_order_ops.scan import scan
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


LOG = []


@torch.library.custom_op("holds_effects::record", mutates_args=())
def record(x: torch.Tensor) -> None:
    LOG.append(int(x))


record.register_fake(lambda x: None)
_register_effectful_op(record._opoverload, _EffectType.ORDERED)


def recorded(x):
    record(x)
    return x + 1


def decomposed(function, x):
    ep = export(Function(function), (x,)).run_decompositions({})
    torch.export.save(ep, file := io.BytesIO())
    return torch.export.load(io.BytesIO(file.getvalue())).module()


class TestControlFlowHoldsEffects(TestCase):
    def test_effects_run_in_order_though_no_result_is_used(self):
        def function(x):
            def visit(v):
                return torch.cond(v > 1, recorded, torch.neg, (v,))

            record(x[0])
            torch.while_loop(lambda v: v < 12, lambda v: (recorded(v),), (x[0] + 9,))
            map_rows(visit, x)
            scan(lambda s, v: (recorded(s + v), v + 1), x[0] * 20, x)
            record(x[2])
            return x + 1

        program = decomposed(function, torch.zeros(3))
        LOG.clear()
        program(torch.tensor([1.0, 2.0, 3.0]))
        # scan may run its first step twice, to learn the shapes of its outputs.
        log = [value for value, _ in itertools.groupby(LOG)]
        self.assertEqual(log, [1, 10, 11, 2, 3, 21, 24, 28, 3])

    def test_linalg_checks_only_the_branch_that_runs(self):
        def function(m):
            return torch.cond(
                m.sum() > 0, lambda: torch.linalg.inv(m).sum(), lambda: m.sum(), ()
            )

        program, singular = decomposed(function, torch.eye(2)), torch.ones(2, 2)
        self.assertEqual(program(torch.eye(2) * 4), torch.tensor(0.5))
        self.assertEqual(program(-singular), torch.tensor(-4.0))
        if torch._higher_order_ops.effects.has_effects(
            torch.ops.aten._linalg_check_errors.default
        ):
            with self.assertRaisesRegex(torch.linalg.LinAlgError, "singular"):
                program(singular)

    def test_print_in_a_branch(self):
        def announce(x):
            torch._higher_order_ops.print("sum {}", x.sum())
            return x + 1

        def function(x):
            return torch.cond(x.sum() > 0, announce, torch.neg, (x,))

        program = export(Function(function), (torch.ones(2),)).run_decompositions({})
        with contextlib.redirect_stdout(io.StringIO()) as output:
            program.module()(-torch.ones(2))
            program.module()(torch.ones(2))
        self.assertEqual(output.getvalue(), "sum 2.0\n")


if __name__ == "__main__":
    run_tests()
