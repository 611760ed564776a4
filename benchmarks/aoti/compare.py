"""Runs the builds and the workers, and prints their figures as one table."""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.aoti.build import build
from benchmarks.aoti.cases import Case, cases
from benchmarks.aoti.serve import serve
from benchmarks.report import print_header, print_row
from benchmarks.workers import command, options_given, Worker
from sides import environment


# Each column's variant, and whether the process that calls it has the series.
_COLUMNS = {
    "stock": ("stock", False),
    "series": ("series", True),
    "package alone": ("series", False),
    "stock again": ("again", False),
    "ONNX Runtime": ("onnx", False),
    "freezing": ("frozen", False),
    "by hand": ("hand", False),
}
_SECONDS_PER_TURN = 0.003
# Idle OpenMP threads keep a core busy for a while, which would slow the other process.
_SECONDS_TO_STOP_SPINNING = 0.025


def add_arguments(parser: argparse.ArgumentParser, models: list[str]) -> None:
    parser.epilog = (
        "A speed is stock's latency over that of the column: the median over the turns.\n"
        '"Package alone" is the series\' package, called from stock torch.\n'
        "Compile time (CPU seconds) and memory are the series' over stock's."
    )
    add = parser.add_argument
    add("models", nargs="*", default=models, help=f"default: {' '.join(models)}")
    add("--batch", type=int, nargs="+", default=[256, 1])
    add("--threads", type=int, nargs="+", default=[1, 2])
    add("--dynamic", action="store_true", help="export with an unbounded batch size")
    add("--device", default="cpu", choices=["cpu", "cuda"])
    add("--turns", type=int, default=100, help="timed turns for each variant")
    add("--nice", type=int, default=0, help="niceness while timing, such as -15")
    add(
        "--rivals",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="also time ONNX Runtime, stock with freezing and its batch fusions, and "
        "the model rewritten by hand",
    )
    files = {"type": Path, "action": "append", "default": [], "metavar": "FILE"}
    add("--file", **files, help="more models: MODELS, and make(name, batch)")  # type: ignore[arg-type]
    add("--twins", **files, help="models rewritten by hand: TWINS, and make")  # type: ignore[arg-type]
    add("--folder", type=Path, help="keep the packages here, and reuse those it has")
    add("--stage", help=argparse.SUPPRESS)
    add("--serve", action="store_true", help=argparse.SUPPRESS)


def _speeds(
    case: Case, workers: list[Worker], options: argparse.Namespace
) -> tuple[float, dict[str, float]]:
    def seconds(column: str, calls: int) -> float:
        variant, patched = _COLUMNS[column]
        if case.threads > 1:
            time.sleep(_SECONDS_TO_STOP_SPINNING)
        return workers[patched].ask(json.dumps(["seconds", case, variant, calls]))

    order = [*_COLUMNS][:4]
    if options.rivals:
        order += [
            c for c in [*_COLUMNS][4:] if case.path(options, _COLUMNS[c][0]).exists()
        ]
    once = seconds("stock", 5)
    calls = max(1, round(_SECONDS_PER_TURN / once))
    samples: dict[str, list[float]] = {column: [] for column in order}
    for _ in range(max(10, min(options.turns, round(0.5 / once)))):
        order.append(order.pop(0))
        for column in order:
            samples[column].append(seconds(column, calls))
    stock = samples.pop("stock")
    return statistics.median(stock), {
        column: statistics.median(a / b for a, b in zip(stock, times))
        for column, times in samples.items()
    }


def _costs(case: Case, worker: Worker, options: argparse.Namespace) -> dict[str, float]:
    def compile_time(variant: str) -> float:
        return json.loads(case.path(options, variant).with_suffix(".json").read_text())

    def memory(variant: str) -> float:
        return worker.ask(json.dumps(["memory", case, variant, 3]))

    costs = {"compile time": compile_time("series") / compile_time("stock")}
    if options.device == "cpu":
        costs["memory"] = memory("series") / memory("stock")
    return costs


def _report(script: str, arguments: list[str], options: argparse.Namespace) -> None:
    workers = [Worker(script, patched, arguments) for patched in (False, True)]
    # First, as a process that has started threads cannot fork.
    costs = {case: _costs(case, workers[0], options) for case in cases(options)}
    titles = [*[*_COLUMNS][1 : None if options.rivals else 4], "compile time", "memory"]
    print_header("model", "batch", "threads", "stock µs", *titles)
    for (threads, batch), group in itertools.groupby(cases(options), lambda c: c[:2]):
        rows = []
        for case in group:
            latency, speeds = _speeds(case, workers, options)
            rows.append(row := speeds | costs[case])
            cells = [f"{row[title]:.2f}" if title in row else "" for title in titles]
            print_row([case.model, batch, threads, f"{latency * 1e6:.0f}", *cells])
        columns = ([row[title] for row in rows if title in row] for title in titles)
        means = [f"{statistics.geometric_mean(c):.2f}" if c else "" for c in columns]
        print_row(["geometric mean", batch, threads, "", *means])
    for worker in workers:
        worker.close()


def run(script: str, options: argparse.Namespace) -> None:
    """`script` is the benchmark, which each further process runs again."""
    if options.serve:
        return serve(options)
    if options.stage:
        return build(options)
    with tempfile.TemporaryDirectory() as scratch:
        options.folder = options.folder or Path(scratch)
        options.folder.mkdir(exist_ok=True)
        arguments = [*options_given(), "--folder", str(options.folder)]
        # At once, so that both sides meet the same load.
        builds = [
            subprocess.Popen(
                command(script, *arguments, "--stage", stage),
                env=environment(stage == "series")
                | {"TORCHINDUCTOR_CACHE_DIR": f"{scratch}/{stage}"},
                stdout=sys.stderr,
            )
            for stage in ("stock", "series")
        ]
        if any([process.wait() for process in builds]):  # noqa: C419
            sys.exit("a build failed")
        _report(script, arguments, options)
