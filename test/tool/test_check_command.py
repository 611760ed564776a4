"""``torch-patches check``. Importing torch is slow, so few of the scripts do."""

import argparse
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from toy import clean_variables, REPOSITORY

from torch_patches.bisect.trials import Trials
from torch_patches.checker import search
from torch_patches.checker.process import Job, run_script, ScriptRun
from torch_patches.checker.report import Cell, Report
from torch_patches.cli import check as command
from torch_patches.errors import TorchPatchesError
from torch_patches.user.loading import load_series


FIX, OTHER = "constants_follow_writes", "load_returns_leaf_tensors"
VARIABLES = clean_variables() | {"PYTHONPATH": str(REPOSITORY)}
NAME = "M at script.py:1"
RIGHT, REFUSED = Cell("right"), Cell("refused", "KeyError: 'w'")
WRONG = Cell("WRONG", "on the example: output is 1, eager gives 2")
GUARDED = Cell("narrow", "turns down n=1", declined={"n=1": "Guard failed"})


class WholeSeries(Trials):
    """Looks for no torch, which in this process may be the overlay."""

    def __init__(self):
        self.patches = load_series()
        self.torch, self.outcomes = SimpleNamespace(folder=str(REPOSITORY)), []


@pytest.fixture(scope="module")
def trials():
    return WholeSeries()


@pytest.fixture
def run(trials, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "Trials", lambda: trials)
    monkeypatch.setattr(command, "_build_overlay", lambda: None)
    for name in ("TORCH_PATCHES_ONLY", "TORCH_PATCHES_SKIP"):
        monkeypatch.delenv(name, raising=False)

    def run(*options, text="", arguments=()):
        (tmp_path / "script.py").write_text(text)
        parser = argparse.ArgumentParser()
        command.add_arguments(parser)
        monkeypatch.chdir(tmp_path)
        return command.run(parser.parse_args([*options, "script.py", *arguments]))

    return run


@pytest.fixture
def pretend(trials, monkeypatch):
    """Replace the script by a function from the patches to the cell of unflatten."""

    def pretend(cell_with, lines_run=None, **outcome):
        def run_with(names):
            cells = {"export": RIGHT, "module": RIGHT, "unflatten": cell_with(names)}
            report = Report("M", cells, ["n=1"], causes=["forward changes self.n"])
            traced = {NAME: {"unflatten": lines_run or {}}}
            return ScriptRun({NAME: report}, lines_run=traced, **outcome)

        def run_script(job, variables, timeout, show):
            everything = ",".join(patch.name for patch in trials.patches)
            return run_with(variables.get("TORCH_PATCHES_ONLY", everything).split(","))

        forks = SimpleNamespace(
            run=lambda job, names, *_: run_with(names), expect=list, close=list
        )
        monkeypatch.setattr(command, "run_script", run_script)
        monkeypatch.setattr(search, "run_script", run_script)
        monkeypatch.setattr(search, "_Forks", lambda trials: forks)

    return pretend


def python(*arguments, **variables):
    return subprocess.run(
        [sys.executable, *arguments],
        env=VARIABLES | variables,
        capture_output=True,
        text=True,
    )


@pytest.mark.slow
def test_the_example_from_its_table_to_its_patch_and_its_reproduction(tmp_path):
    limiter = REPOSITORY / "examples" / "limiter.py"
    options = "--json", "--steps", "unflatten", "--repro", tmp_path
    done = python("-m", "torch_patches", "check", *options, limiter)
    assert done.returncode == 0, done.stderr
    assert done.stderr.index("WRONG [1]") < done.stderr.index("[run 3] search")
    data = json.loads(done.stdout)
    assert data["failures"] == {"stock": None, "series": None} and data["runs"] <= 7
    (program,) = data["programs"]
    module = program["stock"]["cells"]["module"]
    assert module["detail"].startswith("on other values")
    assert module["notes"][1].endswith("limiter.py:18: return audio / peak.item()")
    assert program["mended"] == ["module", "unflatten"] and program["needs"] == [FIX]
    assert Report.from_dict(program["series"]).ok
    script = tmp_path / "repro.py"
    assert "torch_patches" not in script.read_text()
    on_stock = python(script, TORCH_PATCHES="0")
    assert on_stock.returncode == 1 and "are not close" in on_stock.stderr
    assert python(script).returncode == 0


SHIPPING = """\
import sys, torch
torch.export.export(torch.nn.Tanh(), (torch.ones(3, dtype=torch.float64),))
model = torch.nn.Linear(3, 2)
program = torch.export.export(model, (torch.ones(3),))
torch.export.save(program, sys.argv[1])
"""


@pytest.mark.slow
def test_a_stale_file_fails_and_is_not_overwritten(tmp_path):
    import torch

    script, file = tmp_path / "ship.py", tmp_path / "model.pt2"
    script.write_text(SHIPPING)
    stale = torch.export.export(torch.nn.Linear(3, 2), (torch.ones(3),))
    stale.state_dict["bias"].data += 1
    torch.export.save(stale, file)
    shipped = file.read_bytes()
    options = "--program", file, "--repro", tmp_path / "bug"
    done = python("-m", "torch_patches", "check", *options, script, file)
    assert done.returncode == 1 and "Linear at ship.py:4" in done.stdout, done.stderr
    assert "WRONG" in done.stdout and file.read_bytes() == shipped
    script.unlink()
    assert "are not close" in python(tmp_path / "bug" / "repro_2.py").stderr


@pytest.mark.parametrize("reports", [{}, {NAME: Report("M", {"module": RIGHT})}])
def test_a_file_that_the_script_writes_is_put_back(run, tmp_path, monkeypatch, reports):
    file, weights = tmp_path / "m.onnx", tmp_path / "m.onnx.data"
    file.write_text("old")
    weights.write_text("weights")

    def run_script(*arguments):
        file.write_text("new")
        weights.unlink()
        return ScriptRun(reports)

    monkeypatch.setattr(command, "run_script", run_script)
    with pytest.raises(TorchPatchesError, match="put back" if reports else "never"):
        run("--program", "m.onnx")
    assert (file.read_text(), weights.read_text()) == ("old", "weights")


@pytest.mark.parametrize("name", ["repro.py", "repro.pt"])
def test_a_reproduction_overwrites_no_other_file(tmp_path, name):
    from torch_patches.checker.repro import write_repro

    report = Report("M", {"module": WRONG}, failures={"module": {"calls": []}})
    job = Job(__file__, [], repro=str(tmp_path))
    (tmp_path / name).write_text("mine")
    with pytest.raises(TorchPatchesError, match="would overwrite"):
        write_repro(job, report, NAME, 1)
    assert (tmp_path / name).read_text() == "mine"
    (tmp_path / name).unlink()
    assert write_repro(job, report, NAME, 1) == write_repro(job, report, NAME, 1)


def test_a_reproduction_copies_a_pruned_model():
    import torch
    from torch.nn.utils import prune
    from torch_patches.checker.repro_script import copy_of

    model, x = prune.identity(torch.nn.Linear(2, 2), "weight"), torch.ones(2)
    other = copy_of(model)
    assert other.bias is not model.bias and torch.equal(other(x), model(x))


SCRIPT = """\
import os, signal, sys
assert "torch" not in sys.modules and __name__ == "__main__"
from sibling import export, torch

torch.save([(torch.ones(2),)], sys.argv[1])
norm = torch.nn.InstanceNorm1d(1, track_running_stats=True)
export(norm, (torch.randn(2, 1, 3),))
assert norm.running_mean == 0
for _ in range(2):
    program = export(torch.nn.ReLU(), (torch.randn(2),))
assert program.module()(-torch.ones(2)).tolist() == [0, 0]
torch.export.load = lambda path: os.kill(os.getpid(), signal.SIGKILL)
export(torch.nn.Tanh(), args=(torch.randn(2),))
"""


def test_a_script_runs_as_it_is_and_a_crash_is_laid_to_its_step(tmp_path):
    (tmp_path / "sibling.py").write_text(
        "import torch\nfrom torch.export import export"
    )
    (tmp_path / "my.py").write_text(SCRIPT)
    inputs = str(tmp_path / "inputs.pt")
    job = Job(
        str(tmp_path / "my.py"),
        [inputs],
        {"steps": ["save_load"], "max_inputs": 1},
        inputs,
    )
    result = run_script(job, VARIABLES, 300, lambda status: None)
    _, first, second, crashed = result.reports.values()
    assert list(result.reports)[1:3] == ["ReLU at my.py:10", "ReLU at my.py:10 #2"]
    assert first.ok and second.ok and "inputs[0]" in first.inputs
    assert [c.verdict for c in crashed.cells.values()] == ["right", "right", "refused"]
    assert "signal 9" in result.failure and "save_load of Tanh" in result.failure


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("print('hello')", "never called torch.export.export"),
        ("print('hi'); {}['k']", r"(?s)raised KeyError: 'k' before it exported.*  hi"),
        ("raise SystemExit(3)", "exited with 3 before"),
        ("def", "raised SyntaxError"),
    ],
)
def test_a_script_that_exports_nothing(run, text, message):
    with pytest.raises(TorchPatchesError, match=message):
        run(text=text)


def test_a_script_gets_its_own_options_and_an_absolute_file(run):
    text = "import os, sys; sys.exit(f'{os.path.isabs(__file__)} {sys.argv[1:]}')"
    with pytest.raises(TorchPatchesError, match=r"True \['--max', '3', '--json'\]"):
        run(text=text, arguments=["--max", "3", "--json"])


def test_a_script_that_hangs(run):
    with pytest.raises(TorchPatchesError, match="no progress for 0.5 s"):
        run("--timeout", "0.5", text="import time; time.sleep(600)")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--inputs", "absent.pt"], "no file absent.pt"),
        (["--program", "absent.pt2"], "no file absent.pt2"),
        (["--steps", "x"], "no step"),
        (["--waive", "aot:output"], "Did you mean 'aoti'"),
        (["--waive", "."], "not of the form"),
        (["--rtol", "-1"], "from 0 up"),
    ],
)
def test_bad_options(run, options, message):
    with pytest.raises(TorchPatchesError, match=message):
        run(*options)


@pytest.mark.parametrize("on_stock", [WRONG, REFUSED, GUARDED])
def test_it_names_the_fewest_patches(run, pretend, capsys, on_stock):
    pretend(lambda names: RIGHT if {FIX, OTHER} <= set(names) else on_stock)
    assert run() == 0
    out = capsys.readouterr().out
    assert f"unflatten {on_stock.verdict} [1] right" in " ".join(out.split())
    assert f"[1] {on_stock.detail}" in out
    (line,) = (
        line for line in out.splitlines() if "torch-patches export mails" in line
    )
    assert set(line.partition("mails")[2].split()) == {FIX, OTHER}


def test_the_table_comes_first_and_the_search_starts_with_patches_that_ran(
    run, pretend, capsys
):
    printed = []

    def cell_with(names):
        printed.append(capsys.readouterr().out)
        return RIGHT if FIX in names else WRONG

    pretend(cell_with, lines_run={OTHER: [0, 50], FIX: [3, 3]})
    assert run() == 0
    # Stock, the series, the run that traces, the patch, and stock again.
    assert ["WRONG [1]" in text for text in printed] == [0, 0, 1, 0, 0]
    assert f"fewest patches:    {FIX}\n" in capsys.readouterr().out


@pytest.mark.parametrize("with_series", [WRONG, REFUSED, GUARDED])
def test_it_says_what_to_skip(run, pretend, capsys, with_series):
    pretend(lambda names: with_series if FIX in names else RIGHT)
    assert run() == 1
    out = capsys.readouterr().out
    assert "WORSE than stock" in out and f"TORCH_PATCHES_SKIP={FIX}\n" in out


@pytest.mark.parametrize(
    ("cell", "status", "advice"),
    [
        (RIGHT, 0, "needs no patch"),
        (Cell("waived", waived={"x": "is 1"}), 0, "waived by x: is 1"),
        (REFUSED, 1, "No patch helps"),
        (GUARDED, 1, "No patch helps"),
        (WRONG, 1, "likely cause: forward changes self.n"),
    ],
)
def test_the_same_both_ways(run, pretend, capsys, cell, status, advice):
    pretend(lambda names: cell)
    assert run() == status
    out = capsys.readouterr().out
    assert advice in out and "The script ran 2 times." in out


@pytest.mark.parametrize("later", [RIGHT, WRONG])
@pytest.mark.parametrize(("stock", "series"), [(WRONG, RIGHT), (RIGHT, WRONG)])
def test_a_difference_that_does_not_repeat_names_no_patch(
    run, pretend, capsys, stock, series, later
):
    cells = iter([stock, series])
    pretend(lambda names: next(cells, later))
    assert run("--json") == (series is WRONG)
    (program,) = json.loads(capsys.readouterr().out)["programs"]
    assert program["flaky"] and program["needs"] == program["skip"] == []


def test_the_series_runs_last_so_that_its_files_stay(run, pretend):
    patched = []
    pretend(lambda names: patched.append(FIX in names) or RIGHT)
    assert run() == 0 and patched == [False, True]


@pytest.mark.parametrize(
    ("second", "advice"),
    [
        (ScriptRun(), "exported nothing in its second run"),
        (ScriptRun(failure="exited with 1"), "bisect -- python script.py 'a b'"),
    ],
)
def test_a_script_that_exports_only_on_stock(run, monkeypatch, capsys, second, advice):
    runs = iter([ScriptRun({"M": Report("M", {"export": RIGHT})}), second])
    monkeypatch.setattr(command, "run_script", lambda *arguments: next(runs))
    assert run(arguments=["a b"]) == 2
    out, err = capsys.readouterr()
    assert "not reached" in out and advice in err


def test_a_script_that_fails_after_its_export(run, pretend, capsys):
    pretend(lambda names: RIGHT, failure="raised OSError: full", output="last words")
    assert run() == 2
    out, err = capsys.readouterr()
    assert "unflatten" in out and "raised OSError: full" in err and "last words" in err


def test_inputs_that_no_model_takes(run, pretend, capsys):
    pretend(lambda names: RIGHT)
    assert run("--inputs", __file__) == 2
    assert "no model took any of the inputs" in capsys.readouterr().err


def test_the_command_does_not_import_torch():
    code = "import sys, torch_patches.cli.check; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
