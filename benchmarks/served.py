"""Compare AOTInductor, ONNX Runtime and OpenVINO on published models at full size.

It needs the dependency groups `architectures` and `rivals`. A speed is stock's latency
over that of the column: the median over the turns. Each variant has a process of its
own, and is first checked against eager.
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.report import print_header, print_row
from benchmarks.serving.variants import built_file, RIVALS, VARIANTS, workloads_file
from benchmarks.workers import command, Worker
from sides import environment


_SECONDS_PER_TURN = 0.05
# Idle threads keep a core busy for a while, which would slow the next process.
_SECONDS_TO_STOP_SPINNING = 0.1

Row = dict[str, float]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="*", help="from served_models.py, or any of timm's")
    add("--variants", nargs="+", choices=VARIANTS, default=[*VARIANTS])
    add("--threads", type=int, default=1)
    add("--turns", type=int, default=9, help="timed turns for each variant")
    add("--folder", type=Path, help="keep the packages here, and reuse those it has")
    add("--chart", type=Path, metavar="FILE.svg", help="draw the speeds")
    add("--build", help=argparse.SUPPRESS)
    add("--serve", action="store_true", help=argparse.SUPPRESS)


def _arguments(
    options: argparse.Namespace, models: list[str], variants: list[str]
) -> list[str]:
    shared = ["--threads", str(options.threads), "--folder", str(options.folder)]
    return [*models, "--variants", *variants, *shared]


def _build_missing(options: argparse.Namespace, scratch: str) -> None:
    """The sides build at once, so that a noisy machine slows both alike."""
    builders = []
    for side in ("stock", "series"):
        variants = [
            v for v in options.variants if VARIANTS[v].patched == (side == "series")
        ]
        files = (built_file(options, m, v) for m in options.models for v in variants)
        if not all(file.exists() for file in files):
            arguments = _arguments(options, options.models, variants)
            build = command(__file__, *arguments, "--build", side)
            cache = {"TORCHINDUCTOR_CACHE_DIR": f"{scratch}/{side}"}
            variables = environment(side == "series") | cache
            builders.append(subprocess.Popen(build, env=variables))
    if [builder for builder in builders if builder.wait()]:
        raise SystemExit("A build failed.")


def _speeds(
    workers: dict[str, Worker], workload: str, options: argparse.Namespace
) -> tuple[float, Row]:
    def seconds(variant: str, calls: int) -> float:
        if options.threads > 1:
            time.sleep(_SECONDS_TO_STOP_SPINNING)
        return workers[variant].ask(json.dumps([workload, calls]))

    calls = max(1, round(_SECONDS_PER_TURN / seconds("stock", 1)))
    samples: dict[str, list[float]] = {variant: [] for variant in workers}
    order = [*workers]
    for _ in range(options.turns):
        order.append(order.pop(0))
        for variant in order:
            samples[variant].append(seconds(variant, calls))
    row = {
        variant: statistics.median(a / b for a, b in zip(samples["stock"], times))
        for variant, times in samples.items()
    }
    if "series" in row and (rivals := [row[v] for v in RIVALS if v in row]):
        row["to_rival"] = row["series"] / max(rivals)
    return statistics.median(samples["stock"]), row


def _costs(options: argparse.Namespace, model: str, peaks: Row) -> list[str]:
    def of(variant: str) -> list[float]:
        path = built_file(options, model, variant)
        seconds = json.loads(path.with_suffix(".json").read_text())
        return [seconds, peaks[variant], path.stat().st_size]

    return [f"{ours / stock:.2f}" for ours, stock in zip(of("series"), of("stock"))]


def _report(options: argparse.Namespace) -> dict[str, Row]:
    import torch

    titles = {v: VARIANTS[v].title for v in options.variants if v != "stock"}
    titles["to_rival"] = "Series over the better rival"

    def show(name: str, latency: str, row: Row) -> None:
        print_row(
            [name, latency, *(f"{row[t]:.2f}" if t in row else "" for t in titles)]
        )

    print_header("Workload", "Stock ms", *titles.values())
    rows, costs = {}, {}
    for model in options.models:
        workers = {
            v: Worker(__file__, VARIANTS[v].patched, _arguments(options, [model], [v]))
            for v in options.variants
        }
        # Each answers once it has loaded, so no timing meets another's start.
        peaks = {v: worker.ask('"memory"') for v, worker in workers.items()}
        costs[model] = _costs(options, model, peaks)
        for workload in torch.load(workloads_file(options, model)):
            name = f"{model} {workload}"
            latency, rows[name] = _speeds(workers, workload, options)
            show(name, f"{latency * 1e3:.1f}", rows[name])
        for worker in workers.values():
            worker.close()
    rows["Geometric mean"] = {
        key: statistics.geometric_mean(row[key] for row in rows.values())
        for key in rows[name]
    }
    show("Geometric mean", "", rows["Geometric mean"])
    print_header("Series over stock", "Compile time", "Peak memory", "Package size")
    for model, cells in costs.items():
        print_row([model, *cells])
    return rows


def _processor() -> str:
    import torch

    text = Path("/proc/cpuinfo").read_text()
    name, family = (
        re.findall(rf"{field}\s*: (.*)", text)[0]
        for field in ("model name", "cpu family")
    )
    return f"{name} (family {family}), {torch.backends.cpu.get_cpu_capability()}"


def run(options: argparse.Namespace) -> None:
    if options.serve:
        from benchmarks.serving.serve import serve

        return serve(options)
    if options.build:
        from benchmarks.serving.build import build

        return build(options)
    if not options.models:
        from benchmarks.served_models import MODELS

        options.models = [*MODELS]
    options.variants = [*dict.fromkeys(["stock", "series", *options.variants])]
    title = f"{_processor()}, float32, threads: {options.threads}"
    with tempfile.TemporaryDirectory() as scratch:
        options.folder = options.folder or Path(scratch)
        options.folder.mkdir(exist_ok=True)
        _build_missing(options, scratch)
        print(title)
        rows = _report(options)
    if options.chart:
        from benchmarks.serving.chart import draw

        draw(rows, title, options.chart)
