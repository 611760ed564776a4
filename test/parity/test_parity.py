"""Programs that are right on stock give the same result, graph size and peak memory."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from programs import PROGRAMS

import torch
from torch.utils._pytree import tree_flatten


patched_code = pytest.importorskip("patched_code", reason="there is no stock torch")

# A quarter of the tensors that the programs hold, and above the allocator's noise.
SLACK_MIB = 16


def measure(group, file, mode):
    variables = os.environ | {"TORCH_PATCHES": mode}
    if mode == "0":
        variables.pop("PYTHONPATH", None)
    script = Path(__file__).with_name("measure_parity.py")
    subprocess.run([sys.executable, script, group, file], env=variables, check=True)
    return torch.load(file, weights_only=False)


def are_close(a, b):
    if not hasattr(a, "dtype"):
        return a == b
    a, b = torch.tensor(a), torch.tensor(b)
    return (a.shape, a.dtype) == (b.shape, b.dtype) and torch.allclose(a, b, atol=1e-5)


def differences(stock, patched, may_shrink):
    for side, figures in (("stock", stock), ("series", patched)):
        if "error" in figures:
            return [f"fails on {side}: {figures['error']}"]
    (want, want_spec), (got, spec) = (
        tree_flatten(f["result"]) for f in (stock, patched)
    )
    found = []
    if spec != want_spec or not all(map(are_close, got, want)):
        found.append(f"gives {patched['result']}, not {stock['result']}")
    extra_nodes = patched["nodes"] - stock["nodes"]
    if extra_nodes > 0 or (extra_nodes < 0 and not may_shrink):
        found.append(f"has {patched['nodes']} nodes, not {stock['nodes']}")
    if patched["peak"] > stock["peak"] + SLACK_MIB:
        found.append(f"takes {patched['peak']:.0f} MiB, not {stock['peak']:.0f}")
    return found


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
@pytest.mark.parametrize("group", sorted({p.group for p in PROGRAMS.values()}))
def test_same_as_stock(group, tmp_path):
    stock = measure(group, tmp_path / "stock.pt", "0")
    patched = measure(group, tmp_path / "series.pt", "1")
    assert stock["torch"] != patched["torch"], "both sides ran the same torch"
    found = [
        f"{name} {difference}"
        for name, figures in stock["programs"].items()
        for difference in differences(
            figures, patched["programs"][name], PROGRAMS[name].may_shrink
        )
    ]
    found += [
        f"{name} runs no function that {patch} changes"
        for name, figures in patched["programs"].items()
        for patch in PROGRAMS[name].near
        if "error" not in figures and patched_code.misses(patch, figures["called"])
    ]
    assert not found, "\n".join(found)


def test_each_patch_has_a_program_near_it():
    """test_same_as_stock checks that a program reaches the patches that it names."""
    near = {name for program in PROGRAMS.values() for name in program.near}
    assert near == set(patched_code.outcomes())
