"""Time tracing with the series, as a ratio to stock torch.

    python tools/benchmark_constants.py [--rounds N]

Workers with and without the series take turns, and report CPU time. A second
stock worker shows how much of a ratio is noise.
"""

import argparse
import gc
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path


ROOT = Path(__file__).resolve().parent.parent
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
    gc.freeze()
    for line in sys.stdin:
        model = Constants(int(line)) if line.strip().isdigit() else transformer
        gc.collect()
        start = time.process_time()
        torch.export.export(model, (x,))
        print(time.process_time() - start, flush=True)
    gc.unfreeze()


class Worker:
    def __init__(self, patched: bool) -> None:
        environment = {**os.environ, "TORCH_PATCHES": "0", "PYTHONPATH": ""}
        environment["PYTHONHASHSEED"] = "0"
        if patched:
            command = [sys.executable, "-m", "torch_patches", "build"]
            built = subprocess.check_output(command, cwd=ROOT, text=True)
            environment["PYTHONPATH"] = str(Path(built.strip()).parent)
        self.process = subprocess.Popen(
            [sys.executable, __file__, "--serve"],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def export(self, model: str | int) -> float:
        assert self.process.stdin and self.process.stdout
        print(model, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())


def describe(times: list[float], baseline: list[float]) -> str:
    low, median, high = statistics.quantiles(a / b for a, b in zip(times, baseline))
    return f"{median:.3f} (quartiles {low:.3f} to {high:.3f})"


def compare(rounds: int) -> None:
    stock, patched, control = workers = [Worker(False), Worker(True), Worker(False)]
    times: dict[Worker, list[float]] = {worker: [] for worker in workers}
    for turn in range(rounds):
        for worker in workers[turn % 3 :] + workers[: turn % 3]:
            times[worker].append(worker.export("transformer"))
    print(f"Transformer, {statistics.median(times[stock]):.3f} s on stock")
    print("  series/stock", describe(times[patched], times[stock]))
    print("  stock/stock ", describe(times[control], times[stock]))

    print(f"ms per constant, with {FEW} and with {MANY}")
    for name, worker in (("stock", stock), ("series", patched)):
        few = statistics.median(worker.export(FEW) for _ in range(3)) / FEW
        many = worker.export(MANY) / MANY
        print(f"  {name:7}{1000 * few:6.2f}{1000 * many:6.2f}")
    for worker in workers:
        worker.process.communicate()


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
