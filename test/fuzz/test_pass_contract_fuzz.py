# Owner(s): ["oncall: export"]
"""The contract of passes over generated programs. FUZZ_EXAMPLES sets how many."""

import pytest
from helpers import save_and_load
from hypothesis import (
    event,
    given,
    HealthCheck,
    Phase,
    reject,
    settings,
    strategies as st,
)
from pass_contract import at_stage, check_contract, LONG_RUN, run, STAGES

import torch
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch._higher_order_ops.while_loop import while_loop
from torch.export import Dim, export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


pytestmark = pytest.mark.slow


# Every step keeps the shape of its input, whose last dimension is 4.
POINTWISE = {
    "sin": lambda m, x: x.sin(),
    "times_one": lambda m, x: (x + 1) * 1,
    "parameter": lambda m, x: x * m.weight,
    "constant": lambda m, x: x + m.constant,
    "halves": lambda m, x: torch.cat(x.chunk(2, -1)[::-1], -1),
}
FUNCTIONAL = {
    **POINTWISE,
    "in_place": lambda m, x: x.cos().unsqueeze_(0).mul_(2).squeeze(0),
    "mask": lambda m, x: x + x[x > 0].sin().sum() / 8,
    "item": lambda m, x: x + (x > 0).sum().item() / 8,
}
STATEFUL = {
    **FUNCTIONAL,
    "literal": lambda m, x: x * torch.tensor(0.5),
    "buffer": lambda m, x: x + m.calls.add_(1),
}


class Program(torch.nn.Module):
    """Runs a list of steps. A step is a name, or a construct and its body."""

    def __init__(self, steps, plain):
        super().__init__()
        self.steps, self.plain = steps, plain
        self.weight = torch.nn.Parameter(torch.linspace(0.5, 1, 4))
        self.constant = torch.arange(4.0)
        self.register_buffer("calls", torch.zeros(()))
        self.bodies = torch.nn.ModuleList(
            Program(step[1], plain) for step in steps if not isinstance(step, str)
        )

    def forward(self, x):
        bodies = iter(self.bodies)
        for step in self.steps:
            if isinstance(step, str):
                x = STATEFUL[step](self, x)
            elif self.plain:
                x = in_python(step[0], next(bodies), x)
            else:
                x = as_operator(step[0], next(bodies), x)
        return x


def in_python(construct, body, x):
    if construct == "cond":
        return body(x) if x.sum() > 0 else -x
    if construct == "while_loop":
        return body(body(x))
    if construct in ("map", "scan", "vmap"):
        return torch.stack([body(row) for row in x.reshape(-1, 4)]).view(x.shape)
    return body(x)


def as_operator(construct, body, x):
    if construct == "cond":
        return torch.cond(x.sum() > 0, lambda v: body(v), lambda v: -v, (x,))
    if construct == "while_loop":
        start = (x.new_zeros(()), x)
        return while_loop(lambda i, v: i < 2, lambda i, v: (i + 1, body(v)), start)[1]
    if construct == "no_grad":
        with torch.no_grad():
            return body(x)
    if construct == "autocast":
        with torch.autocast("cpu"):
            return body(x)
    if construct == "module":
        return body(x)
    rows = x.reshape(-1, 4)
    if construct == "map":
        rows = map_rows(lambda row: body(row), rows)
    elif construct == "scan":
        rows = scan(lambda n, row: (n + 1, body(row)), x.new_zeros(()), rows)[1]
    else:
        rows = torch.vmap(body)(rows)
    return rows.view(x.shape)


def programs(leaves, depth):
    step = st.sampled_from(list(leaves))
    if depth:
        control_flow = st.sampled_from(["cond", "while_loop", "map", "scan"])
        step |= st.tuples(control_flow, programs(FUNCTIONAL, depth - 1))
    if depth and leaves is STATEFUL:
        inline = st.sampled_from(["module", "no_grad", "autocast"])
        step |= st.tuples(inline, programs(STATEFUL, depth - 1))
        step |= st.tuples(st.just("vmap"), programs(POINTWISE, 0))
    return st.lists(step, min_size=1, max_size=3)


def module_trees(depth):
    step = st.sampled_from(["sin", "times_one", "halves", "parameter"])
    if depth:
        step |= st.tuples(st.just("module"), module_trees(depth - 1))
    return st.lists(step, min_size=2, max_size=3)


def seeded(examples):
    return settings(
        max_examples=LONG_RUN or examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


class TestPassContractFuzz(TestCase):
    @seeded(12)
    @given(programs(STATEFUL, 2), st.sampled_from(STAGES), st.booleans(), st.booleans())
    def test_contract(self, steps, stage, strict, dynamic):
        torch.manual_seed(0)
        x = torch.randn(3, 4)
        shapes = ({0: Dim.DYNAMIC},) if dynamic else None
        try:
            with torch.set_grad_enabled("decomposed" not in stage):
                model = Program(steps, False)
                ep = at_stage(
                    export(model, (x,), dynamic_shapes=shapes, strict=strict), stage
                )
        except Exception as error:
            # The contract is about the programs that export produces.
            event(f"not exported: {type(error).__name__}")
            reject()
        if dynamic:
            x = torch.randn(5, 4)
        rewritten = check_contract(ep, (x,))
        want = run(Program(steps, True), (x,), {})[0]
        self.assertEqual(
            run(save_and_load(rewritten).module(), (x,), {})[0],
            want,
            atol=1e-4,
            rtol=1e-4,
        )

    @seeded(8)
    @given(module_trees(2), st.sampled_from(STAGES))
    def test_preserved_signatures(self, steps, stage):
        model, x = Program(steps, True), torch.linspace(-1, 1, 8).view(2, 4)
        paths = tuple(
            p for p, m in model.named_modules() if p and isinstance(m, Program)
        )
        ep = export(model, (x,), preserve_module_call_signature=paths)
        unflattened = unflatten(check_contract(at_stage(ep, stage), (x,)))
        for path in ("", *paths):
            self.assertEqual(
                unflattened.get_submodule(path)(x), model.get_submodule(path)(x)
            )


if __name__ == "__main__":
    run_tests()
