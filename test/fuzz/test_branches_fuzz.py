# Owner(s): ["oncall: export"]
"""Generated programs with nested branches on data follow eager along each path.

FUZZ_EXAMPLES is the number of programs, and FUZZ_AOTI_EXAMPLES the number that are
compiled. The inputs are one for each path that 300 draws reach, called in a row.
"""

import copy
import os
import textwrap

import pytest
from helpers import package, save_and_load
from hypothesis import given, HealthCheck, Phase, seed, settings, strategies as st

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


pytestmark = pytest.mark.slow

START = "y = self.linear(x); row = y[0]; mask = x[:, 0] > 0; kept = x[mask]; n = 1"
STATEMENTS = [
    "y = y * 2",
    "y = self.linear(y).clamp(-2, 2)",
    "y += x",
    "row.mul_(-1)",
    "row = y[-1]",
    "y = y + row * n",
    "y[mask] = 0.5",
    "y[:n].mul_(0.5)",
    "x.neg_()",
    "self.total += y.detach().sum(0)",
    "self.total = self.total * 0.5 + x[0]",
    "y = y + self.total.clamp(-1, 1)",
    "y = y * self.table + torch.tensor([1.0, 0.0, -1.0])",
    "kept = kept[kept[:, 1] > 0]",
    "kept = torch.cat([kept, x[x[:, 2] > 1]])",
    "kept = y[mask] + x[mask]",
    "kept = kept[:2] * 2",
    "kept = x[0].repeat(2, 1)",
    "kept.add_(1)",
    "y = y.t().contiguous().t()",
    "y.contiguous().add_(1)",
    "y.t().reshape(-1).mul_(0.5)",
    "n = len(kept)",
    "n = (x > 0).sum().item()",
    "with torch.no_grad(): y = y + self.linear(x)",
]
CONDITIONS = [
    "x.sum() > 0",
    "y[0, 0] > row[1]",
    "(x < -1).any()",
    "x[0, 1].item() > 0.1",
    "len(kept) == 0",
    "kept.numel() > 4",
    "kept.shape[0] % 2",
    "n > 2",
    "mask[0] and not x[0, 2] > 0",
    "kept.shape[0] > 1 or x.mean() > 0",
]
RETURN = "return y, kept, row.sum()"
ENDS = [RETURN, "return -x, kept[:1], y.sum()", "raise ValueError('not this way')"]


@st.composite
def blocks(draw, branches):
    """Lines with up to so many `if` statements."""
    lines = draw(st.lists(st.sampled_from(STATEMENTS), max_size=3))
    while branches:
        inner = draw(st.integers(0, branches - 1))
        branches -= inner + 1
        first = draw(st.integers(0, inner))
        heads = f"if {draw(st.sampled_from(CONDITIONS))}:", "else:"
        end = draw(st.sampled_from(["pass", "pass", *ENDS]))
        for head, count, last in zip(heads, (first, inner - first), (end, "pass")):
            body = [
                f"taken.append({draw(st.uuids()).int % 9973})",
                *draw(blocks(count)),
                last,
            ]
            lines += [head, *(f"    {line}" for line in body)]
        lines += draw(st.lists(st.sampled_from(STATEMENTS), max_size=2))
    return lines


class Base(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 3)
        self.table = torch.tensor([1.0, 2.0, 0.5])
        self.register_buffer("total", torch.zeros(3))


def outcome(module, x):
    x = x.clone()
    try:
        with torch.no_grad():
            return module(x), x
    except Exception as error:
        if "not this way" not in str(error):
            raise
        return None


class TestBranchesFuzz(TestCase):
    def check(self, lines, is_dynamic, steps):
        torch.manual_seed(0)
        scope = {"torch": torch, "taken": []}
        body = textwrap.indent("\n".join([START, *lines, RETURN]), "    ")
        exec(f"def forward(self, x):\n{body}", scope)
        model = type("Model", (Base,), {"forward": scope["forward"]})()
        inputs = {}
        for draw in range(300):
            x = torch.randn(1 + draw % 5 if is_dynamic else 4, 3) + draw % 3 - 1
            scope["taken"].clear()
            result = outcome(copy.deepcopy(model), x)
            inputs[tuple(scope["taken"])] = x, result
        if all(result is None for _, result in inputs.values()):
            return
        with torch._export.config.patch(trace_both_branches=True):
            shapes = ({0: Dim("batch")},) if is_dynamic else None
            ep = export(
                copy.deepcopy(model), (torch.randn(4, 3),), dynamic_shapes=shapes
            )
        calls = sorted(inputs.values(), key=lambda call: call[1] is None)
        for step in steps:
            program, eager = step(save_and_load(ep)), copy.deepcopy(model)
            for x, _ in calls:
                expected = outcome(eager, x)
                self.assertEqual(outcome(program, x), expected, atol=1e-4, rtol=1e-4)
                if expected is None:  # It has written to only a part of the state.
                    break

    def fuzz(self, count, *steps):
        @seed(int(os.environ.get("FUZZ_SEED", "0")))
        @settings(
            max_examples=count,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(st.integers(1, 3).flatmap(blocks), st.booleans())
        def run(lines, is_dynamic):
            self.check(lines, is_dynamic, steps)

        run()

    def test_module_and_decomposition(self):
        count = int(os.environ.get("FUZZ_EXAMPLES", "12"))
        self.fuzz(
            count, lambda ep: ep.module(), lambda ep: ep.run_decompositions().module()
        )

    def test_branch_on_nan(self):
        lines = ["f = x[0, 0].sqrt().item()", "if f != f:", "    taken.append(1)"]
        self.check([*lines, "    y = -y"], False, [lambda ep: ep.module()])

    def test_aot_inductor(self):
        self.fuzz(int(os.environ.get("FUZZ_AOTI_EXAMPLES", "2")), package)


if __name__ == "__main__":
    run_tests()
