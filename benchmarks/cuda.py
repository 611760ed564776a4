"""On a machine with a GPU: run the CUDA tests and the benchmarks, and write the docs' table."""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.workers import command
from sides import REPOSITORY


def add_arguments(parser: argparse.ArgumentParser) -> None:
    default = REPOSITORY / "docs" / "internals" / "cuda_figures.md"
    parser.add_argument("--output", type=Path, default=default)
    parser.add_argument("--batch", nargs="+", default=["256", "1"])
    parser.add_argument(
        "--device", default="cuda", help="cpu tries this command where there is no GPU"
    )
    parser.add_argument("models", nargs="*", help="default: those of both benchmarks")


def _output(arguments: list[str]) -> str:
    done = subprocess.run(arguments, stdout=subprocess.PIPE, text=True, cwd=REPOSITORY)
    print(done.stdout)
    if done.returncode:
        sys.exit(f"`{' '.join(arguments[1:])}` failed, so nothing was written")
    return done.stdout.strip()


def run(options: argparse.Namespace) -> None:
    import torch

    if not torch.get_device_module(options.device).is_available():
        sys.exit(f"this machine has no {options.device} device")
    name = torch.cuda.get_device_name() if options.device == "cuda" else "a CPU"
    selection = ["test/patches", "-k", "CUDA and not Fake"]
    tests = _output([sys.executable, "-m", "pytest", "-q", *selection])
    settings = ["--device", options.device, "--threads", "1", "--no-rivals"]
    tables = [
        _output(
            command(benchmark, *options.models, *settings, "--batch", *options.batch)
        )
        for benchmark in (["models"] if options.models else ["models", "split_cat"])
    ]
    paragraphs = [
        f"# Figures on {name}",
        f"Written by `python tools/benchmark.py cuda`, with torch {torch.__version__}.",
        f"CUDA tests: {tests.splitlines()[-1]}.",
        *tables,
    ]
    options.output.write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")
    print(f"wrote {options.output}")
