"""``torch_patches.check(program=...)`` compares the model with what ships."""

import copy
import os
import subprocess
import sys
import zipfile

import pytest
from test_check import signal
from toy import clean_variables

import torch
from torch import nn
from torch.export import Dim
from torch_patches import check
from torch_patches.checker.calls import Call, Trial
from torch_patches.checker.steps import Package
from torch_patches.errors import UsageError


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 3)
        for index, weight in enumerate(self.parameters()):
            weight.data = signal(*weight.shape) + index

    def forward(self, x, factor, *, pairs, shift):
        y = self.second(self.first(x).sin()) * factor
        return {"y": y + shift, "rest": [pairs[::2] + x[:, 0], None]}


ARGS, KWARGS = (signal(5, 4), 2), {"pairs": signal(10), "shift": signal(3)}
ROWS = Dim("rows", min=3, max=50)
SHAPES = {"x": {0: ROWS}, "factor": None, "pairs": {0: 2 * ROWS}, "shift": None}


def export():
    return torch.export.export(Net().eval(), ARGS, KWARGS, dynamic_shapes=SHAPES)


def stale():
    model = Net()
    model.second.bias.data += 1
    return model


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "net.pt2"
    torch.export.save(export(), path)
    return path


def assert_ships(program, step):
    report = check(Net(), ARGS, dict(reversed(KWARGS.items())), program=program)
    assert report and list(report.cells) == [step], report
    sizes = report.sizes["x.shape[0]"]
    assert (sizes[0], sizes[-1]) == (3, 50) and not report.dropped
    with pytest.raises(UsageError, match="other inputs: as x it takes float32"):
        check(Net(), (signal(5, 4).double(), 2), KWARGS, program=program)
    report = check(stale(), ARGS, KWARGS, program=program, max_inputs=0)
    assert report.wrong == [step]
    return report.cells[step].notes


def test_a_saved_program(saved):
    first, line = assert_ships(saved, "module")
    assert first.startswith("first differs in second (Linear): the tensor second.bias")
    assert line.endswith("y = self.second(self.first(x).sin()) * factor")


def test_a_program_in_memory_takes_further_steps_and_keeps_its_state():
    model = nn.BatchNorm1d(2)
    program = torch.export.export(copy.deepcopy(model), (signal(3, 2),))
    report = check(model, (signal(3, 2),), program=program, steps=["unflatten"])
    assert report and list(report.cells) == ["module", "unflatten"]
    assert check(model, (signal(3, 2),), program=program)
    assert program.state_dict["num_batches_tracked"] == 0


@pytest.mark.parametrize(
    ("rows", "taken"), [(1, None), (4, None), (4, ({0: Dim("n", max=8)},))]
)
def test_a_program_that_takes_less_than_is_declared(rows, taken):
    model, args = nn.Tanh(), (signal(rows, 2),)
    program = torch.export.export(model, args, dynamic_shapes=taken)
    assert check(model, args, program=program, dynamic_shapes=taken)
    report = check(
        model, args, program=program, dynamic_shapes=({0: Dim("n", max=20)},)
    )
    assert report.cells["module"].verdict == "narrow"


@pytest.mark.slow
@pytest.mark.parametrize("patches", ["0", "1"])
def test_a_package(saved, tmp_path, patches):
    code = (
        "import sys, torch\n"
        "program = torch.export.load(sys.argv[1])\n"
        "torch._inductor.aoti_compile_and_package(program, package_path=sys.argv[2])"
    )
    path = tmp_path / "package.pt2"
    variables = {
        "TORCH_PATCHES": patches,
        "AOT_INDUCTOR_COMPILE_WRAPPER_OPT_LEVEL": "O0",
    }
    command = [sys.executable, "-c", code, saved, path]
    subprocess.run(command, env=clean_variables() | variables, check=True)
    assert_ships(path, "aoti")
    with pytest.raises(UsageError, match="no further steps"):
        check(Net(), ARGS, KWARGS, program=path, steps=["decompose"])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the package runs in this process")
def test_a_fault_of_the_checker_is_no_crash_of_the_package(monkeypatch):
    if torch.cuda.is_initialized():
        pytest.skip("the package runs in this process")
    monkeypatch.setattr(
        torch._inductor, "aoti_load_package", lambda _: lambda: lambda: 0
    )
    with pytest.raises(RuntimeError, match="(?s)The fork .* failed.*pickle"):
        Package("net.pt2").run(Trial("once", [Call.of((), {})]), None)


@pytest.mark.slow
def test_an_onnx_file(tmp_path):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    path = tmp_path / "net.onnx"
    torch.onnx.export(export()).save(path)
    report = check(Net(), ARGS, KWARGS, program=path)
    assert report and report.sizes["x.shape[0]"][-1] > 50, report
    report = check(Net(), ARGS, KWARGS, program=path, dynamic_shapes=SHAPES)
    assert report and report.sizes["x.shape[0]"][-1] == 50
    report = check(stale(), ARGS, KWARGS, program=path, max_inputs=0)
    assert report.cells["onnx"].notes[0].startswith("first differs in second (Linear)")
    with pytest.raises(UsageError, match="other inputs: it takes x, pairs, shift"):
        check(nn.ReLU(), ARGS[:1], program=path)
    torch.onnx.export(torch.export.export(nn.Tanh(), ARGS[:1])).save(path)
    report = check(nn.Tanh(), ARGS[:1], program=path, dynamic_shapes=({0: ROWS},))
    assert report.cells["onnx"].verdict == "narrow", report
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(UsageError, match="net.onnx is damaged"):
        check(Net(), ARGS, KWARGS, program=path)


@pytest.mark.parametrize(
    ("args", "kwargs", "reason"),
    [
        (
            (signal(5, 6), 2),
            KWARGS,
            r"as x it takes float32\[\*, 4\], not float32\[5, 6",
        ),
        ((signal(5, 4), 3), KWARGS, "as factor it takes 2, not 3"),
        ((signal(60, 4), 2), KWARGS, r"it takes x.shape\[0\] in 3..50, not 60"),
        (ARGS[:1], KWARGS, "it takes 2 by position and pairs, shift by keyword"),
    ],
)
def test_a_file_for_other_inputs(saved, args, kwargs, reason):
    with pytest.raises(UsageError, match=f"net.pt2 is for other inputs: {reason}"):
        check(Net(), args, kwargs, program=saved)


def test_a_damaged_file(saved, tmp_path):
    whole, path = saved.read_bytes(), tmp_path / "net.pt2"
    weight = Net().first.weight.detach().numpy().tobytes()
    assert weight in whole
    for data in b"", whole[: len(whole) // 2], whole.replace(weight, weight[::-1]):
        path.write_bytes(data)
        with pytest.raises(UsageError, match="net.pt2 is damaged"):
            check(Net(), ARGS, KWARGS, program=path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("notes/a.txt", "no program")
    with pytest.raises(UsageError, match="is not an exported program"):
        check(Net(), ARGS, KWARGS, program=path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"program": "absent.pt2"}, "no file absent.pt2"),
        ({"program": Net()}, "not a Net"),
        ({"program": "net.pt2", "strict": True}, "nothing takes strict"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(UsageError, match=message):
        check(Net(), ARGS, KWARGS, **options)


def test_one_stale_row_of_a_large_table():
    model, ids = nn.Sequential(nn.Embedding(5000, 2)), (torch.tensor([3, 1, 4]),)
    program = torch.export.export(copy.deepcopy(model), ids)
    assert check(model, ids, program=program)
    model[0].weight.data[4321] += 1
    assert "of all 4321" in check(model, ids, program=program).cells["module"].detail
