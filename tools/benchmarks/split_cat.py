"""
Compare AOTInductor with and without the series on models that split and concatenate.

Stock and patched torch each compile in a process of their own. A third loads all
packages, checks them against eager, and times them in turns.
"""

import argparse
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.workers import command, environment, options_given


FAMILIES = ("act", "stack", "regroup", "tower", "steps")
MODELS = [
    *("act512", "stack128", "regroup128", "tower26", "steps50"),
    *("heads", "c2f", "shufflenet", "densenet", "llama"),
]
UPSTREAM_PASSES = [
    "normalization_pass",
    "remove_split_with_size_one_pass",
    "merge_getitem_cat_pass",
    "merge_splits_pass",
    "mutate_cat_pass",
    "split_cat_pass",
    "unbind_stack_pass",
    "batch_layernorm",
    "batch_linear",
    "batch_relu",
]
COLUMNS = {
    "patched": "patched",
    "again": "stock again",
    "hand": "by hand",
    "compile": "torch.compile",
}
SECONDS_PER_TURN = 0.003


class Case(NamedTuple):
    threads: int
    batch: int
    model: str

    def path(self, folder: Path, suffix: str) -> Path:
        return folder / f"{self.model}-{self.batch}-{self.threads}-{suffix}"


def cases(options: argparse.Namespace) -> Iterator[Case]:
    product = itertools.product(options.threads, options.batch, options.models)
    return itertools.starmap(Case, product)


def load(case: Case, device: str) -> tuple[Any, tuple[Any, ...]]:
    import torch
    from benchmarks.split_cat_models import make

    torch.set_num_threads(case.threads)
    model, inputs = make(case.model, case.batch)
    return model.to(device), tuple(tensor.to(device) for tensor in inputs)


def compile_package(model: Any, inputs: tuple[Any, ...], path: Path) -> None:
    import torch
    from torch._inductor import metrics

    program = torch.export.export(model, inputs)
    metrics.reset()
    start = sum(os.times()[:4])
    torch._inductor.aoti_compile_and_package(program, package_path=f"{path}.pt2")
    seconds = sum(os.times()[:4]) - start
    figures = {"kernels": metrics.generated_kernel_count, "seconds": seconds}
    Path(f"{path}.json").write_text(json.dumps(figures))


def build(options: argparse.Namespace) -> None:
    from torch._inductor import config

    if hasattr(config, "split_cat_simplification") != (options.stage == "patched"):
        sys.exit(f"expected {options.stage} torch, but imported {config.__file__}")
    # The first compile also pays for imports and the precompiled header.
    warm_up = load(Case(1, 2, "act2"), options.device)
    compile_package(*warm_up, options.folder / "warm-up")
    for case in cases(options):
        model, inputs = load(case, options.device)
        compile_package(model, inputs, case.path(options.folder, options.stage))
        if options.stage == "stock" and options.rivals and hasattr(model, "by_hand"):
            model.forward = model.by_hand
            compile_package(model, inputs, case.path(options.folder, "hand"))


def median_latencies(
    runners: dict[str, Callable[..., Any]],
    inputs: tuple[Any, ...],
    options: argparse.Namespace,
) -> dict[str, float]:
    import torch

    synchronize = torch.get_device_module(options.device).synchronize

    def seconds_per_call(runner: Callable[..., Any], calls: int) -> float:
        runner(*inputs)  # the runner before has emptied the caches
        synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            runner(*inputs)
        synchronize()
        return (time.perf_counter() - start) / calls

    os.nice(options.nice)
    once = seconds_per_call(runners["stock"], 2)
    calls = max(1, round(SECONDS_PER_TURN / once))
    turns = max(10, min(options.turns, round(1 / once)))
    samples: dict[str, list[float]] = {name: [] for name in runners}
    order = list(runners)
    for _ in range(turns):
        order.append(order.pop(0))
        for name in order:
            samples[name].append(seconds_per_call(runners[name], calls))
    os.nice(-options.nice)
    return {name: statistics.median(times) for name, times in samples.items()}


def measure(case: Case, options: argparse.Namespace) -> dict[str, float]:
    import torch

    model, inputs = load(case, options.device)
    shutil.copy(*(case.path(options.folder, f"{n}.pt2") for n in ("stock", "again")))
    runners = {
        name: torch._inductor.aoti_load_package(str(path))
        for name in ("stock", "patched", "again", "hand")
        if (path := case.path(options.folder, f"{name}.pt2")).exists()
    }
    if options.rivals:
        torch._dynamo.reset()
        passes: dict[str, object] = {name: {} for name in UPSTREAM_PASSES}
        runners["compile"] = torch.compile(
            model, dynamic=False, options={"pre_grad_fusion_options": passes}
        )
    with torch.no_grad():
        expected = model(*inputs)
        for name, runner in runners.items():
            torch.testing.assert_close(
                runner(*inputs),
                expected,
                rtol=1e-3,
                atol=1e-3,
                msg=lambda text, name=name: f"{name} is wrong on {case}: {text}",
            )
        return median_latencies(runners, inputs, options)


def report(options: argparse.Namespace) -> None:
    header = ["model", "batch", "threads", "stock µs", *COLUMNS.values()]
    print("|", " | ".join([*header, "kernels", "compile time"]), "|")
    print("|---" * (len(header) + 2) + "|")
    for (threads, batch), group in itertools.groupby(cases(options), lambda c: c[:2]):
        speed_ups = []
        for case in group:
            latency = measure(case, options)
            speed = {name: latency["stock"] / value for name, value in latency.items()}
            stock, patched = (
                json.loads(case.path(options.folder, f"{name}.json").read_text())
                for name in ("stock", "patched")
            )
            cells = [
                *(case.model, batch, threads, f"{latency['stock'] * 1e6:.0f}"),
                *(f"{speed[name]:.2f}" if name in speed else "" for name in COLUMNS),
                f"{patched['kernels']}/{stock['kernels']}",
                f"{patched['seconds'] / stock['seconds']:.2f}",
            ]
            print("|", " | ".join(map(str, cells)), "|", flush=True)
            if case.model.startswith(FAMILIES):
                speed_ups.append(speed["patched"])
        if len(speed_ups) > 1:
            mean = statistics.geometric_mean(speed_ups)
            print(f"| geometric mean | {batch} | {threads} | | {mean:.2f} | | | | | |")


def run_stages(folder: str) -> None:
    cache = {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/cache"}
    stock, patched = environment(False) | cache, environment(True) | cache
    for stage, env in [("stock", stock), ("patched", patched), ("report", stock)]:
        arguments = [*options_given(), "--stage", stage, "--folder", folder]
        if subprocess.run(command(__file__, *arguments), env=env).returncode:
            sys.exit(f"the stage '{stage}' failed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Speeds are stock's median latency over that of the column.\n"
        "Kernels and compile time (CPU seconds) are patched over stock."
    )
    add = parser.add_argument
    add("models", nargs="*", default=MODELS, help=f"default: {' '.join(MODELS)}")
    add("--batch", type=int, nargs="+", default=[256, 1])
    add("--threads", type=int, nargs="+", default=[1, 2])
    add("--device", default="cpu", choices=["cpu", "cuda"])
    add("--turns", type=int, default=100, help="timed turns for each variant")
    add("--nice", type=int, default=0, help="niceness while timing, such as -15")
    add(
        "--rivals",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="also time the model rewritten by hand, and stock torch.compile with "
        "its opt-in passes",
    )
    add("--stage", help=argparse.SUPPRESS)
    add("--folder", type=Path, help=argparse.SUPPRESS)


def run(options: argparse.Namespace) -> None:
    if options.stage is None:
        with tempfile.TemporaryDirectory() as folder:
            run_stages(folder)
        return
    import torch

    if not torch.get_device_module(options.device).is_available():
        sys.exit(f"this machine has no {options.device} device")
    (report if options.stage == "report" else build)(options)
