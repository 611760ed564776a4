"""Time saving, loading and copying a program."""

import argparse
import copy
import io
import os
import tracemalloc
from collections.abc import Callable

from benchmarks.report import print_header, print_row
from benchmarks.steps import (
    add_worker_arguments,
    answer,
    compare,
    cpu_seconds,
    workers_for,
)


PROGRAMS = ("untagged", "tagged")
STEPS = {"save": 1, "load": 1, "deepcopy": 5}  # Calls in one measurement.


def make_steps(tagged: bool) -> dict[str, Callable[[], object]]:
    """The steps, on a transformer with many nodes and small weights."""
    import torch

    layer = torch.nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4, enable_nested_tensor=False).eval()
    ep = torch.export.export(model, (torch.randn(2, 16, 128),))
    if tagged:
        for index, node in enumerate(ep.graph.nodes):
            node.meta["custom"] = {"handle": index, "range": [-128, 127]}
    file = io.BytesIO()
    torch.export.save(ep, file)
    return {
        "save": lambda: torch.export.save(ep, io.BytesIO()),
        "load": lambda: torch.export.load(io.BytesIO(file.getvalue())),
        "deepcopy": lambda: copy.deepcopy(ep),
    }


def peak_while_saving() -> float:
    """The most that Python holds while saving one 64 MiB weight, in MiB."""
    import torch

    ep = torch.export.export(torch.nn.Linear(4096, 4096), (torch.randn(4096),))
    with open(os.devnull, "wb") as sink:
        tracemalloc.start()
        torch.export.save(ep, sink)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return peak / 2**20


def serve() -> None:
    steps = {name: make_steps(name == "tagged") for name in PROGRAMS}

    def measure(request: str) -> float:
        if request == "peak":
            return peak_while_saving()
        program, step = request.split()
        return cpu_seconds(steps[program][step], STEPS[step])

    answer(measure)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_worker_arguments(parser, rounds=21)


def run(arguments: argparse.Namespace) -> None:
    if arguments.serve:
        return serve()
    with workers_for(__file__) as workers:
        steps = [f"{program} {step}" for program in PROGRAMS for step in STEPS]
        compare(workers, steps, arguments.rounds)
        print_header("saving a 64 MiB weight", "peak MiB")
        for name, worker in zip(("stock", "series"), workers):
            print_row([name, f"{worker.ask('peak'):.1f}"])
