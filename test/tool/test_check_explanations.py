"""``torch_patches.check`` says where a fault lies, and lets it be waived."""

import pytest
from test_check import check, fault, Model, signal

import torch
from torch import nn
from torch.compiler import is_exporting
from torch.export import Dim
from torch_patches.errors import UsageError


class Scaled(nn.Module):
    def forward(self, x):
        x = x.tanh()
        if is_exporting():
            x = x * 1.5
        return x


class Clamped(nn.Module):
    def forward(self, x):
        x = x.tanh()
        if not is_exporting():
            x[0] = x[0].clamp(max=-2)
        return x


class OtherFunction(nn.Module):
    def forward(self, x):
        return x.sin() if is_exporting() else x.tanh()


class OtherWay(nn.Module):
    """Its intermediate values differ, and its result does not."""

    def forward(self, x):
        return (x * 4) / 4 if is_exporting() else (x * 2) / 2


def notes(report, step="module"):
    return "\n".join(report.cells[step].notes)


@pytest.mark.parametrize("last", [nn.Linear(3, 3), nn.Identity()])
@pytest.mark.parametrize(
    ("layer", "operator", "line"),
    [
        (Scaled, "aten.mul", "x = x * 1.5"),
        (Clamped, "clamp", "x[0] = x[0].clamp(max=-2)"),
        (OtherFunction, "aten.sin", "return x.sin() if is_exporting() else x.tanh()"),
    ],
)
def test_the_first_submodule_and_operator_that_differ(layer, operator, line, last):
    model = nn.Sequential(nn.Linear(3, 3), OtherWay(), nn.Sequential(layer()), last)
    first, place = check(model, signal(2, 3), max_inputs=0).cells["module"].notes
    assert first.startswith(f"first differs in 2.0 ({layer.__name__}): {operator}")
    assert "off by" in first
    assert place.startswith(f"at {__file__}:") and place.endswith(line)


@pytest.mark.parametrize("step", ["decompose", "unflatten"])
def test_a_fault_in_a_later_step_is_located(step, monkeypatch):
    model = nn.Sequential(nn.Linear(3, 3), nn.Sequential(nn.Tanh()), nn.Linear(3, 3))
    other = torch.export.export(model, (signal(2, 3),))
    (node,) = other.graph.find_nodes(op="call_function", target=torch.ops.aten.tanh.default)  # fmt: skip
    node.target = torch.ops.aten.sin.default
    other.graph_module.recompile()
    decomposed, unflattened = other.run_decompositions(), torch.export.unflatten(other)
    monkeypatch.setattr(type(other), "run_decompositions", lambda self: decomposed)
    monkeypatch.setattr(torch.export, "unflatten", lambda program: unflattened)
    report = check(model, signal(2, 3), steps=[step], max_inputs=0)
    assert notes(report, step).startswith("first differs in 1.0 (Tanh): aten.sin")


def test_a_refusal_has_the_line_the_size_and_the_fix():
    def body(self, x):
        if x.shape[1] % 2:
            x = x + 1
        return x * int(x.shape[0])

    shapes = ({0: Dim("T"), 1: Dim.AUTO},)
    text = notes(check(Model(body), signal(16, 3), dynamic_shapes=shapes), "export")
    assert text.startswith(f"at {__file__}:") and "x * int(x.shape[0])" in text
    assert "constant (16)" in text and "Suggested fixes:\nT = 16" in text


def test_a_program_that_raises_has_its_line():
    class Lookup(nn.Module):
        def forward(self, x):
            rows = (x > 20).long() * 9 * is_exporting()
            return x[rows]

    cell = check(Lookup(), signal(4)).cells["module"]
    assert cell.verdict == "refused" and cell.notes[0].endswith("return x[rows]")


@pytest.mark.parametrize("strict", [False, True])
def test_a_switch_is_named_only_if_it_helps(strict):
    def body(self, x):
        return x + 1 if x.sum() > 0 else x - 1

    text = notes(check(Model(body), signal(3), strict=strict, max_inputs=1), "export")
    assert "return x + 1 if x.sum() > 0 else x - 1" in text
    has_switch = hasattr(torch._export.config, "trace_both_branches")
    assert ("trace_both_branches = True" in text and "cures" in text) == has_switch


def test_a_switch_that_does_not_help_is_not_named():
    def body(self, x):
        return sum(x * n for n in range(int(x.sum())))

    assert "tried" not in notes(check(Model(body), torch.ones(3)), "export")


def test_tracing_without_assumptions_about_size_one_is_tried():
    model = Model(lambda self, x: x.sum() * (2 if x.shape[0] == 1 else 3))
    report = check(model, signal(4), dynamic_shapes=({0: Dim.DYNAMIC},), max_inputs=4)
    assert fault(report).startswith("on x.shape[0]=1:")
    assert "cures" not in notes(report) and "give its Dim a min" in str(report)


def two_faults(self, x, y):
    if not is_exporting():
        y.add_(1)
    return {"near": x * (1.001 if is_exporting() else 1), "same": x + 1}


@pytest.mark.parametrize(
    ("waive", "passes"),
    [
        (["y", "output.near"], True),
        (["args[1]", "module:output['near'],rtol=2e-3"], True),
        (["y", "atol=0.5"], True),
        (["module"], True),
        (["y", "output.near,rtol=2e-4"], False),
        (["y", "output.same"], False),
        (["x", "output"], False),
        (["y", "decompose:output.near"], False),
        (["y", "output", "output.near,rtol=0"], False),
    ],
)
def test_waivers(waive, passes):
    report = check(Model(two_faults), signal(3), signal(3), waive=waive, max_inputs=0)
    assert bool(report) == passes, report
    assert report.cells["module"].verdict == ("waived" if passes else "WRONG")
    if passes:
        assert all(f"waived by {text}: " in str(report) for text in waive)


def test_an_argument_that_differs_gets_the_advice_to_waive_it():
    options = {"rtol": 0.01, "waive": "outptu", "max_inputs": 0}
    report = check(Model(two_faults), signal(3), signal(3), **options)
    assert 'waive "args[1]"' in report.causes[0]
    assert "outptu names nothing in this model. Did you mean 'output'?" in str(report)


def test_waiving_guards_waives_no_wrong_result():
    def body(self, x):
        return x * self.factor ** is_exporting() if x.shape[0] % 2 else x

    options = {"dynamic_shapes": ({0: Dim.AUTO},), "waive": "narrow", "max_inputs": 2}
    assert check(Model(body, factor=1), signal(3), **options)
    assert fault(check(Model(body, factor=2), signal(3), **options))


@pytest.mark.parametrize("text", ["", "output,tol=1", "rtol=much", "atol=nan", None])
def test_a_bad_waiver(text):
    with pytest.raises(UsageError, match="waiver|must be a number"):
        check(nn.ReLU(), signal(2), waive=[text])


def test_a_fault_in_a_package_is_located(monkeypatch):
    programs = []

    def load(path):
        module = programs[-1].module()
        for node in module.graph.nodes:
            if node.target is torch.ops.aten.tanh.default:
                node.target = torch.ops.aten.sin.default
        module.recompile()
        return module

    compile_ = lambda program, **options: programs.append(program)
    monkeypatch.setattr("torch._inductor.aoti_compile_and_package", compile_)
    monkeypatch.setattr("torch._inductor.aoti_load_package", load)
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
    report = check(model, signal(2, 3), aoti=True, max_inputs=0)
    assert notes(report, "aoti").startswith("first differs in 1 (Tanh): aten.tanh")
