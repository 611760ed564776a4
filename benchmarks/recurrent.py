"""Compile recurrent layers with a dynamic length, and time the package beside eager.

Each layer is compiled from a short and from a long example, with empty caches.
Both packages then run at several lengths, taking turns with eager on one thread.
Then a decomposed program's module is called with gradients on, beside the same layer
unrolled for one length, which is what stock torch exports. All times are CPU time.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
from benchmarks.report import print_header, print_row, ratio
from benchmarks.steps import positive
from torch._inductor.utils import fresh_cache


EXAMPLE_LENGTHS = (5, 150)
LENGTHS = (2, 50, 200)
MODULE_LENGTHS = (2, 20)


def compile_package(
    model: torch.nn.Module, example: torch.Tensor, path: str
) -> tuple[int, float]:
    """The nodes that Inductor lowers, and the CPU seconds from export to the package."""
    graphs: list[torch.fx.Graph] = []
    shapes = ({0: torch.export.Dim("time", max=max(LENGTHS))},)
    with fresh_cache():
        start = sum(os.times()[:4])
        torch._inductor.aoti_compile_and_package(
            torch.export.export(model, (example,), dynamic_shapes=shapes),
            package_path=path,
            inductor_configs={"post_grad_custom_post_pass": graphs.append},
        )
        seconds = sum(os.times()[:4]) - start
    return sum(len(graph.nodes) for graph in graphs), seconds


def time_in_turns(
    calls: list[Callable[[torch.Tensor], Any]], x: torch.Tensor, rounds: int
) -> list[list[float]]:
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, times in zip(calls, samples):
            start = time.process_time()
            call(x)
            times.append(time.process_time() - start)
    return samples


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=positive, default=200)
    parser.add_argument("--hidden", type=positive, default=128)
    parser.add_argument("--batch", type=positive, default=4)
    parser.add_argument("--only", choices=("packages", "modules"))


def run(arguments: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    if arguments.only != "modules":
        with torch.no_grad():
            time_packages(arguments)
    if arguments.only != "packages":
        time_modules(arguments)


def time_modules(arguments: argparse.Namespace) -> None:
    print_header("layer", "length", "unrolled ms", "scan ms", "scan / unrolled")
    for layer in torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN:
        model = layer(arguments.hidden, arguments.hidden).eval()
        for length in MODULE_LENGTHS:
            x = torch.randn(length, arguments.batch, arguments.hidden)
            modules = [
                torch.export.export(model, (x,), dynamic_shapes=({0: dim},))
                .run_decompositions()
                .module()
                for dim in (torch.export.Dim.STATIC, torch.export.Dim.DYNAMIC)
            ]
            torch.testing.assert_close(modules[1](x), model(x))
            unrolled, scan = time_in_turns(modules, x, arguments.rounds)
            times = (f"{median(side) * 1e3:.2f}" for side in (unrolled, scan))
            print_row([layer.__name__, length, *times, ratio(scan, unrolled)])


def time_packages(arguments: argparse.Namespace) -> None:
    def frames(length: int) -> torch.Tensor:
        return torch.randn(length, arguments.batch, arguments.hidden)

    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "warm_up.pt2")
        # The first compilation of a process also pays for imports and probes
        compile_package(torch.nn.RNN(arguments.hidden, 2), frames(3), path)
        speeds = [f"eager / package at {length}" for length in LENGTHS]
        print_header("layer", "example length", "nodes", "compile s", *speeds)
        for layer in torch.nn.LSTM, torch.nn.GRU:
            model = layer(arguments.hidden, arguments.hidden).eval()
            for length in EXAMPLE_LENGTHS:
                path = os.path.join(folder, f"{layer.__name__}_{length}.pt2")
                nodes, seconds = compile_package(model, frames(length), path)
                row = [layer.__name__, length, nodes, f"{seconds:.1f}"]
                package = torch._inductor.aoti_load_package(path)
                for x in map(frames, LENGTHS):
                    torch.testing.assert_close(package(x), model(x))
                    eager, ours = time_in_turns([model, package], x, arguments.rounds)
                    row.append(ratio(eager, ours))
                print_row(row)
