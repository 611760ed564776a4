"""Time the export of a transformer, and of models with many constants."""

import argparse
import statistics

from benchmarks.report import print_header, print_row
from benchmarks.steps import (
    add_worker_arguments,
    answer,
    compare,
    cpu_seconds,
    workers_for,
)


FEW, MANY = 200, 2000


def serve() -> None:
    import torch

    class Constants(torch.nn.Module):
        def __init__(self, count: int) -> None:
            super().__init__()
            self.count = count

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            for number in range(self.count):
                x = x + torch.tensor(number).add_(1)
            return x

    layer = torch.nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)
    transformer = torch.nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
    x = torch.randn(2, 16, 128)
    torch.export.export(transformer.eval(), (x,))

    def measure(request: str) -> float:
        model = Constants(int(request)) if request.isdigit() else transformer
        return cpu_seconds(lambda: torch.export.export(model, (x,)))

    answer(measure)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_worker_arguments(parser, rounds=30)


def run(arguments: argparse.Namespace) -> None:
    if arguments.serve:
        return serve()
    with workers_for(__file__) as workers:
        compare(workers, ["transformer"], arguments.rounds)
        print_header("ms for each constant", f"with {FEW}", f"with {MANY}")
        for name, worker in zip(("stock", "series"), workers):
            few = statistics.median(worker.ask(FEW) for _ in range(3)) / FEW
            many = worker.ask(MANY) / MANY
            print_row([name, f"{1000 * few:.2f}", f"{1000 * many:.2f}"])
