"""Compile recurrent layers with a dynamic length, and time the package beside eager.

    python tools/benchmark_recurrent.py [--rounds N] [--hidden N] [--batch N]

Each layer is compiled from a short and from a long example, with empty caches.
Both packages then run at several lengths, taking turns with eager on one thread.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
from torch._inductor.utils import fresh_cache


EXAMPLE_LENGTHS = (5, 150)
LENGTHS = (2, 50, 200)


def compile_package(
    model: torch.nn.Module, example: torch.Tensor, path: str
) -> tuple[int, float]:
    """The nodes that Inductor lowers, and the seconds from export to the package."""
    graphs: list[torch.fx.Graph] = []
    shapes = ({0: torch.export.Dim("time", max=max(LENGTHS))},)
    with fresh_cache():
        start = time.perf_counter()
        torch._inductor.aoti_compile_and_package(
            torch.export.export(model, (example,), dynamic_shapes=shapes),
            package_path=path,
            inductor_configs={"post_grad_custom_post_pass": graphs.append},
        )
        seconds = time.perf_counter() - start
    return sum(len(graph.nodes) for graph in graphs), seconds


def milliseconds(
    calls: list[Callable[[torch.Tensor], Any]], x: torch.Tensor, rounds: int
) -> list[float]:
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, times in zip(calls, samples):
            start = time.perf_counter()
            call(x)
            times.append(time.perf_counter() - start)
    return [1000 * median(times) for times in samples]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--hidden", type=int, default=128)
    parser.add_argument("--batch", type=int, default=4)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)

    def frames(length: int) -> torch.Tensor:
        return torch.randn(length, options.batch, options.hidden)

    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "warm_up.pt2")
        # The first compilation of a process also pays for imports and probes
        compile_package(torch.nn.RNN(options.hidden, 2), frames(3), path)
        for layer in torch.nn.LSTM, torch.nn.GRU:
            model = layer(options.hidden, options.hidden).eval()
            for length in EXAMPLE_LENGTHS:
                path = os.path.join(folder, f"{layer.__name__}_{length}.pt2")
                nodes, seconds = compile_package(model, frames(length), path)
                print(f"{model}, example of {length}: {nodes} nodes, {seconds:.1f} s")
                package = torch._inductor.aoti_load_package(path)
                for x in map(frames, LENGTHS):
                    torch.testing.assert_close(package(x), model(x))
                    eager, compiled = milliseconds([model, package], x, options.rounds)
                    print(
                        f"  length {len(x):3}: eager {eager:.3f} ms, package "
                        f"{compiled:.3f} ms, {eager / compiled:.2f} times as fast"
                    )


if __name__ == "__main__":
    main()
