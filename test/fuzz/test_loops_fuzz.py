# Owner(s): ["oncall: export"]
"""Generated loops on data follow eager for any number of steps, or are refused.

FUZZ_EXAMPLES is the number of programs.
"""

import os
import textwrap

import pytest
from helpers import Function
from hypothesis import given, HealthCheck, Phase, seed, settings, strategies as st

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


pytestmark = pytest.mark.slow

START = """\
n = torch.tensor(0); sign = torch.ones(1); total = x.new_zeros(()); a = x * 2; b = x * 3
bins = torch.zeros(16); head = bins[:5]; keep = torch.zeros(5, dtype=torch.bool)"""
WRITES = [
    "n += 1",
    "sign *= -1",
    "total += v",
    "total += n",
    "total.add_(sign.item())",
    "total.add_(n.item())",
    "total.copy_(total * 0.5 + bins[1].item())",
    "total += x[keep].sum()",
    "total += len(x[keep])",
    "bins[n % 16] += v",
    "bins[:2] += 1",
    "head += a",
    "keep[n % 5] = True",
    "keep.logical_not_()",
    "a += b * sign",
    "b.copy_(a.flip(0))",
    "one = torch.tensor(1.0); one += n; total += one",
]
UNEVEN = ["a, b = b, a", "a = a + 1", "total += 1 if n < 2 else 0"]
READS = [
    "a = a * n.item()",
    "b = b + sign.item()",
    "a = a + bins[0].item()",
    "b = b + x[keep].sum()",
    "a = -a if n > 2 else a",
    "b = b * 2 if total > 2 else b",
    "a = a + 1 if keep.any() else a",
]


def lines(choices, least, most):
    return st.lists(st.sampled_from(choices), min_size=least, max_size=most)


@st.composite
def programs(draw):
    """The source, and whether it has to export."""
    body = [START, *draw(lines(READS[:4], 0, 2))]
    uneven = draw(st.sampled_from([[]] * 9 + [[line] for line in UNEVEN]))
    for _ in range(draw(st.integers(1, 2))):
        step = [*draw(lines(WRITES, 1, 4)), *uneven]
        body += ["for v in x[x > 0]:", *(f"    {line}" for line in step)]
        body += draw(lines(READS, 0, 2))
    body = "\n".join([*body, "return n, sign, total, a, b, bins, keep"])
    return f"def forward(x):\n{textwrap.indent(body, '    ')}", not uneven


def with_steps(count):
    return torch.arange(1.0, 6) * torch.where(torch.arange(5) < count, 1, -1)


class TestLoopsFuzz(TestCase):
    def check(self, source, is_even):
        exec(source, scope := {"torch": torch})
        try:
            with torch._export.config.patch(trace_both_branches=True):
                ep = export(Function(scope["forward"]), (with_steps(2),))
        except RuntimeError as error:
            if is_even or "the loop on data" not in str(error):
                raise
            return
        for program in (ep.module(), ep.run_decompositions().module()):
            for x in map(with_steps, range(6)):
                self.assertEqual(program(x), scope["forward"](x), atol=1e-4, rtol=1e-4)

    def test_module_and_decomposition(self):
        @seed(int(os.environ.get("FUZZ_SEED", "0")))
        @settings(
            max_examples=int(os.environ.get("FUZZ_EXAMPLES", "10")),
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(programs())
        def run(program):
            self.check(*program)

        run()


if __name__ == "__main__":
    run_tests()
