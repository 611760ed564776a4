"""What other libraries do on stock torch, they do with the series."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from downstream_cases import CASES, GAINS


pytestmark = pytest.mark.downstream


def outcomes(file, mode):
    variables = os.environ | {"TORCH_PATCHES": mode, "HF_HUB_OFFLINE": "1"}
    # ExecuTorch looks for flatc, which is installed beside Python.
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    if mode == "0":
        variables.pop("PYTHONPATH", None)
    script = Path(__file__).with_name("run_downstream.py")
    subprocess.run([sys.executable, script, file], env=variables, check=True)
    return json.loads(file.read_text())


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("downstream")
    stock, series = (outcomes(folder / f"{mode}.json", mode) for mode in "01")
    assert stock["torch"] != series["torch"], "both sides ran the same torch"
    return stock["cases"], series["cases"]


@pytest.mark.parametrize("name", CASES)
def test_no_loss(name, sides):
    stock, series = (side[name] for side in sides)
    if "error" in stock and "error" in series:
        pytest.skip(f"fails on stock too: {stock['error'].splitlines()[-1]}")
    assert "error" not in series, series["error"]
    if stock.get("size") is not None:
        assert series["size"] <= stock["size"]


@pytest.mark.parametrize("name", GAINS)
def test_gain(name, sides):
    assert "error" not in sides[1][name], sides[1][name]["error"]
