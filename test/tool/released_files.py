"""`python released_files.py write|check FOLDER`: one series stores files, another opens them."""

import sys
from pathlib import Path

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


def tags(ep):
    for node in ep.graph.nodes:
        if "unused" not in node.name:  # made by the loader
            yield node, {"op": node.op, "range": (0, 1), "by_axis": {0: [node.op]}}


def write(folder):
    ep = torch.export.export(Stored(), (X,))
    for node, tag in tags(ep):
        node.meta["custom"] = tag
    torch.export.save(ep, folder / "program.pt2")
    torch._inductor.aoti_compile_and_package(
        torch.export.export(Towers(0), (X,)),
        package_path=str(folder / "package.pt2"),
        # They are made for each overlay, and this one compiles only once.
        inductor_configs={"aot_inductor.precompile_headers": False},
    )
    assert torch._dynamo.utils.counters["inductor"]["scmerge_matmuls_batched"]
    assert torch._inductor.config.aot_inductor.precompute_constants


def check(folder):
    ep = torch.export.load(folder / "program.pt2")
    torch.testing.assert_close(ep.module()(-X), Stored()(-X))
    for node, tag in tags(ep):
        assert node.meta["custom"] == tag, node

    compiled = torch._inductor.aoti_load_package(str(folder / "package.pt2"))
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


if __name__ == "__main__":
    {"write": write, "check": check}[sys.argv[1]](Path(sys.argv[2]))
