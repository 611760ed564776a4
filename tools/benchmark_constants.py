"""Time tracing with the series, as a ratio to stock torch.

    python tools/benchmark_constants.py [--rounds N]

Workers with and without the series take turns, and report CPU time. A second
stock worker shows how much of a ratio is noise.
"""

import argparse
import gc
import statistics
import sys
import time

from benchmark_workers import stock_patched_and_control, take_turns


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


def describe(times: list[float], baseline: list[float]) -> str:
    low, median, high = statistics.quantiles(a / b for a, b in zip(times, baseline))
    return f"{median:.3f} (quartiles {low:.3f} to {high:.3f})"


def compare(rounds: int) -> None:
    stock, patched, _ = workers = stock_patched_and_control(__file__)
    before, after, again = take_turns(workers, "transformer", rounds)
    print(f"Transformer, {statistics.median(before):.3f} s on stock")
    print("  series/stock", describe(after, before))
    print("  stock/stock ", describe(again, before))

    print(f"ms per constant, with {FEW} and with {MANY}")
    for name, worker in (("stock", stock), ("series", patched)):
        few = statistics.median(worker.ask(FEW) for _ in range(3)) / FEW
        many = worker.ask(MANY) / MANY
        print(f"  {name:7}{1000 * few:6.2f}{1000 * many:6.2f}")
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
