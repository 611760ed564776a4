"""Time the export of a stateful model, and each kind of call, as a ratio to stock torch.

    python tools/benchmark_calls.py [--rounds N]

The called model is tiny, so that a call is almost all overhead. It takes a dict and a
keyword argument, and has a guard. Processes with and without the series take turns, and
report CPU time. A second stock process shows how much of a ratio is noise.
"""

import argparse
import functools
import gc
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from benchmark_constants import describe
from benchmark_workers import stock_patched_and_control, take_turns


# How often each step runs for one figure.
REPEATS = {"export": 1, "module()": 300, "unflatten": 100, "compiled": 2000}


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
    return lambda: torch.export.export(
        model, (torch.ones(4, 32),), dynamic_shapes=shapes
    )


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
    gc.freeze()
    for name in map(str.strip, sys.stdin):
        step = steps[name]
        gc.collect()
        start = time.process_time()
        for _ in range(REPEATS[name]):
            step()
        print((time.process_time() - start) / REPEATS[name], flush=True)
    gc.unfreeze()


def compare(rounds: int) -> None:
    workers = stock_patched_and_control(__file__)
    for name in REPEATS:
        before, after, again = take_turns(workers, name, rounds)
        print(f"{name}, {1000 * statistics.median(before):.3f} ms on stock")
        print("  series/stock", describe(after, before))
        print("  stock/stock ", describe(again, before))
    for worker in workers:
        worker.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve()
    else:
        compare(options.rounds)


if __name__ == "__main__":
    main()
