# Owner(s): ["oncall: export"]
"""Files go both ways between this torch and a stock one in another process."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

import torch
from torch.export import Dim, export


pytestmark = pytest.mark.slow


NOT_STOCK = 77


class Model(torch.nn.Module):
    def __init__(self, lazy_view):
        super().__init__()
        torch.manual_seed(0)
        self.linear = torch.nn.Linear(4, 4)
        self.register_buffer("row", self.linear.weight.detach()[1], persistent=False)
        self.columns = torch.randn(4, 3)[:, 1]
        z = torch.randn(4, dtype=torch.cfloat)
        self.register_buffer("z", z.conj() if lazy_view else z)
        self.register_buffer("base", z)

    def forward(self, input, steps):
        values, indices = (self.linear(input) * self.row + self.columns).sort()
        with torch.no_grad():
            scaled = input * (input.shape[0] // 2 + steps)
        y = torch.cond(input.sum() > 0, torch.sin, torch.cos, (values,))
        return y + scaled, indices, input * self.z + self.base


def is_stock():
    return importlib.util.find_spec("torch._export.serde.custom_meta") is None


def save_programs(folder):
    """Stock saves a lazy view wrongly, so only this torch is given one."""
    shapes = ({0: Dim.DYNAMIC}, None)
    ep = export(Model(not is_stock()), (torch.ones(3, 4), 2), dynamic_shapes=shapes)
    for name, program in (("traced", ep), ("decomposed", ep.run_decompositions({}))):
        program.graph_module.meta["custom"] = {"name": name}
        for module in program.graph_module.modules():
            for node in module.graph.nodes:
                node.meta["custom"] = {"op": str(node.target), "range": (0, 1)}
        torch.export.save(program, folder / f"{name}.pt2")


def check_programs(folder):
    x = torch.linspace(-1, 2, 20).view(5, 4)
    expected = Model(lazy_view=is_stock())(x, 2)
    for name in ("traced", "decomposed"):
        ep = torch.export.load(folder / f"{name}.pt2")
        torch.testing.assert_close(ep.module()(x, 2), expected)
        assert ep.graph_module.meta["custom"] == {"name": name}
        # What stock keeps: the tags of operators, as plain JSON.
        (sort,) = ep.graph.find_nodes(
            op="call_function", target=torch.ops.aten.sort.default
        )
        for node in (sort, *sort.users):
            assert node.meta["custom"] == {"op": "aten.sort.default", "range": [0, 1]}


def test_both_ways(tmp_path):
    assert not is_stock(), torch.__file__
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    ours.mkdir()
    theirs.mkdir()
    save_programs(ours)
    environment = {**os.environ, "TORCH_PATCHES": "0"}
    environment.pop("PYTHONPATH", None)
    done = subprocess.run([sys.executable, __file__, ours, theirs], env=environment)
    if done.returncode == NOT_STOCK:
        pytest.skip("this torch is patched in place, so there is no stock one")
    assert done.returncode == 0
    check_programs(theirs)


if __name__ == "__main__":
    if not is_stock():
        sys.exit(NOT_STOCK)
    check_programs(Path(sys.argv[1]))
    save_programs(Path(sys.argv[2]))
