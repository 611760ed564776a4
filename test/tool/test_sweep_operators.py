"""tools/sweep_operators.py, with faults planted in Inductor."""

import pytest

import torch
from torch._inductor import config, lowering


pytestmark = pytest.mark.slow


aten = torch.ops.aten


@pytest.fixture
def sweep(tmp_path, monkeypatch, capsys, tools_on_path):
    from sweep_operators import main

    def run(*arguments):
        options = ["--variant", "int8", "--state", str(tmp_path)]
        monkeypatch.setattr("sys.argv", ["sweep_operators.py", *arguments, *options])
        return main(), capsys.readouterr().out

    return run


def test_finds_a_wrong_value_and_resumes(sweep):
    with config.patch({"cpp.inject_relu_bug_TESTING_ONLY": "accuracy"}):
        status, output = sweep("*.relu", "add")
    assert status == 1
    assert "wrong value: nn.functional.relu int8" in output
    assert "| int8 | 1 | 0 | 0 | 0 | 0 | 1 | 0 | 0 |" in output
    status, output = sweep("*.relu", "add")
    assert status == 1 and "0 of 2 calls to run" in output
    status, output = sweep("*.relu", "add", "--again")
    assert status == 0 and "1 of 2 calls to run" in output


def test_tells_dtypes_shapes_and_errors_apart(sweep, monkeypatch):
    def plant(op, function):
        monkeypatch.setitem(lowering.lowerings, op, function)

    plant(aten.neg.default, lambda x: lowering.to_dtype(x, torch.int32))
    plant(aten.abs.default, lambda x: lowering.slice_(x, 0, 0, 5))
    plant(aten.sign.default, lambda x: 1 / 0)
    status, output = sweep("neg", "abs", "sign", "add", "nonzero", "--no-build")
    assert status == 1
    assert "wrong dtype: neg" in output and "torch.int32, not torch.int8" in output
    assert "wrong shape: abs" in output and "error: sign" in output
    assert "| int8 | 0 | 1 | 1 | 1 | 0 | 0 | 1 | 1 |" in output


def test_rounding_is_not_wrong(tools_on_path):
    from operators.cases import Case
    from operators.compare import compare

    x = torch.linspace(1, 2, 9)
    case = Case("exp", torch.exp, ((x,), {}))
    verdicts = [compare(case, [x.exp() * k]).verdict for k in (1, 1.00002, 1.01)]
    assert verdicts == ["right", "rounding", "wrong value"]


def test_refuses_an_unknown_operator(sweep, capsys):
    with pytest.raises(SystemExit):
        sweep("no_such_operator")
    assert "no operator is named 'no_such_operator'" in capsys.readouterr().err
