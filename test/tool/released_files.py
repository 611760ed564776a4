"""`python released_files.py write|check FOLDER VERSION`: one series stores files, another opens them."""

import sys
import zipfile
from pathlib import Path

import pytest

import torch


X = torch.linspace(-1, 2, 192).view(3, 64)


class Stored(torch.nn.Module):
    """Has two lazy views, a getitem, a subgraph and a list of mixed types."""

    def __init__(self):
        super().__init__()
        z = torch.complex(X[0], X[1])
        self.register_buffer("conjugated", z.conj())
        self.register_buffer("negated", z.clone().conj().imag)

    def forward(self, x):
        _, y = torch.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * 2), (0, x))
        return y.sort()[0] * self.conjugated + self.negated


class Towers(torch.nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.towers = torch.nn.ModuleList(torch.nn.Linear(16, 16) for _ in range(4))
        self.requires_grad_(False)

    def forward(self, x):
        return torch.cat([f(p) for f, p in zip(self.towers, x.split(16, 1))], 1)


class Guarded(torch.nn.Module):
    """Has a guard, keys that are tuples, and a buffer that is also a constant."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(64))
        self.register_buffer("same", self.total, persistent=False)

    def forward(self, inputs):
        x = inputs[0, "x"]
        self.total.add_(x[0])
        return x * self.same if x.shape[0] % 3 == 0 else x


def tags(ep):
    for node in ep.graph.nodes:
        if "unused" not in node.name:  # made by the loader
            yield node, {"op": node.op, "range": (0, 1), "by_axis": {0: [node.op]}}


def write_package(path, **options):
    torch._inductor.aoti_compile_and_package(
        torch.export.export(Towers(0), (X,)),
        package_path=str(path),
        # They are made for each overlay, and this one compiles only once.
        inductor_configs={"aot_inductor.precompile_headers": False, **options},
    )
    assert torch._dynamo.utils.counters.pop("inductor")["scmerge_matmuls_batched"]
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".cpp")]
        return b"".join(map(archive.read, names))


def write(folder, version):
    ep = torch.export.export(Stored(), (X,))
    for node, tag in tags(ep):
        node.meta["custom"] = tag
    torch.export.save(ep, folder / "program.pt2")
    source = write_package(folder / "package.pt2")
    assert (b"_FOLDED_CONST_precomputed", b"inductor_small")[version - 1] in source
    if version >= 2:
        shapes = ({(0, "x"): {0: torch.export.Dim.DYNAMIC}},)
        ep = torch.export.export(Guarded(), ({(0, "x"): X},), dynamic_shapes=shapes)
        torch.export.save(ep, folder / "guarded.pt2")
        options = {"aot_inductor.precompute_constants": True, "cpu_small_matmul": False}
        source = write_package(folder / "precomputed.pt2", **options)
        assert b"_FOLDED_CONST_precomputed" in source


def check_package(path):
    compiled = torch._inductor.aoti_load_package(str(path))
    torch.testing.assert_close(compiled(X), Towers(0)(X))
    model = Towers(1)
    assert set(compiled.get_constant_fqns()) == set(model.state_dict())
    for user_managed in (False, True):
        compiled.load_constants(
            model.state_dict(), check_full_update=True, user_managed=user_managed
        )
        torch.testing.assert_close(compiled(X), model(X))
    model.towers[0].weight.zero_()
    torch.testing.assert_close(compiled(X), model(X))


def check(folder, version):
    ep = torch.export.load(folder / "program.pt2")
    torch.testing.assert_close(ep.module()(-X), Stored()(-X))
    for node, tag in tags(ep):
        assert node.meta["custom"] == tag, node
    check_package(folder / "package.pt2")
    if version >= 2:
        check_package(folder / "precomputed.pt2")
        module, eager = torch.export.load(folder / "guarded.pt2").module(), Guarded()
        for x in (X, X.repeat(2, 1)):
            torch.testing.assert_close(module({(0, "x"): x}), eager({(0, "x"): x}))
        with pytest.raises(AssertionError, match="Guard failed"):
            module({(0, "x"): X[:2]})


if __name__ == "__main__":
    step, folder, version = sys.argv[1:]
    {"write": write, "check": check}[step](Path(folder), int(version))
