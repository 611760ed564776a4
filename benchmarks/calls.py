"""Time the export of a stateful model, and each kind of call.

The called model is tiny, so that a call is almost all overhead. It takes a dict and a
keyword argument, and has a guard.
"""

import argparse
import functools
import itertools
import tempfile
from collections.abc import Callable
from typing import Any

from benchmarks.steps import (
    add_worker_arguments,
    answer,
    compare,
    cpu_seconds,
    workers_for,
)


# CPython maps and frees a block of its stack each time that a call crosses the block's
# end. That makes an export up to a third slower at some depths, so take a block's worth.
DEPTHS = range(0, 150, 15)
# How often each step runs for one figure.
REPEATS = {"export": len(DEPTHS), "module()": 300, "unflatten": 100, "compiled": 2000}


def export_stateful_model() -> Callable[[], object]:
    import torch

    class CachedAttention(torch.nn.Module):
        keys: torch.Tensor
        values: torch.Tensor
        steps: torch.Tensor

        def __init__(self) -> None:
            super().__init__()
            self.project = torch.nn.Linear(32, 96)
            self.norm = torch.nn.BatchNorm1d(32)
            self.register_buffer("keys", torch.zeros(64, 32))
            self.register_buffer("values", torch.zeros(64, 32))
            self.register_buffer("steps", torch.zeros((), dtype=torch.long))

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            query, key, value = self.project(self.norm(x)).chunk(3, dim=1)
            positions = self.steps + torch.arange(x.shape[0])
            self.keys.index_copy_(0, positions, key.detach())
            self.values.index_copy_(0, positions, value.detach())
            self.steps.add_(x.shape[0])
            return x + (query @ self.keys.T).softmax(1) @ self.values

    model = torch.nn.Sequential(*(CachedAttention() for _ in range(4)))
    shapes = ({0: torch.export.Dim.AUTO},)
    depths = itertools.cycle(DEPTHS)

    def export_at(depth: int) -> object:
        if depth:
            return export_at(depth - 1)
        return torch.export.export(model, (torch.ones(4, 32),), dynamic_shapes=shapes)

    return lambda: export_at(next(depths))


def calls() -> dict[str, Callable[[], object]]:
    import torch

    class Margin(torch.nn.Module):
        def forward(self, order: Any, *, rate: torch.Tensor) -> torch.Tensor:
            margin: torch.Tensor = order["price"] - order["cost"]
            return margin * rate if margin.shape[0] % 4 == 0 else margin

    order = {"price": torch.randn(8), "cost": torch.randn(8)}
    kwargs, auto = {"rate": torch.randn(1)}, {0: torch.export.Dim.AUTO}
    shapes = {"order": {"price": auto, "cost": auto}, "rate": None}
    ep = torch.export.export(Margin(), (order,), kwargs, dynamic_shapes=shapes)
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.pt2"
        torch._inductor.aoti_compile_and_package(ep, package_path=path)
        compiled = torch._inductor.aoti_load_package(path)
    programs = {
        "module()": ep.module(),
        "unflatten": torch.export.unflatten(ep),
        "compiled": compiled,
    }
    return {name: functools.partial(f, order, **kwargs) for name, f in programs.items()}


def serve() -> None:
    steps = {"export": export_stateful_model(), **calls()}
    for step in steps.values():
        step()  # Imports and caches.
    answer(lambda name: cpu_seconds(steps[name], REPEATS[name]))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_worker_arguments(parser, rounds=30)


def run(arguments: argparse.Namespace) -> None:
    if arguments.serve:
        return serve()
    with workers_for(__file__) as workers:
        compare(workers, REPEATS, arguments.rounds)
