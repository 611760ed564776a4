"""Time saving, loading and copying a program, as a ratio to stock torch.

    python tools/benchmark_metadata.py [--rounds N]

Workers with and without the series take turns, and report CPU time. A second
stock worker shows how much of a ratio is noise.
"""

import argparse
import copy
import gc
import io
import os
import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable

from benchmark_workers import stock_patched_and_control, take_turns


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
    gc.freeze()
    for line in sys.stdin:
        if line.strip() == "peak":
            print(peak_while_saving(), flush=True)
            continue
        program, step = line.split()
        gc.collect()
        start = time.process_time()
        for _ in range(STEPS[step]):
            steps[program][step]()
        print((time.process_time() - start) / STEPS[step], flush=True)
    gc.unfreeze()


def ratio(times: list[float], baseline: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(times, baseline))


def compare(rounds: int) -> None:
    stock, patched, _ = workers = stock_patched_and_control(__file__)
    print("program   step      stock ms  series/stock  stock/stock")
    for program in PROGRAMS:
        for step in STEPS:
            before, after, again = take_turns(workers, f"{program} {step}", rounds)
            print(
                f"{program:10}{step:10}{1000 * statistics.median(before):8.1f}"
                f"{ratio(after, before):14.3f}"
                f"{ratio(again, before):13.3f}"
            )
    print(
        f"Peak while saving a 64 MiB weight: {stock.ask('peak'):.1f} MiB on stock, "
        f"{patched.ask('peak'):.1f} MiB with the series"
    )
    for worker in workers:
        worker.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve()
    else:
        compare(options.rounds)


if __name__ == "__main__":
    main()
