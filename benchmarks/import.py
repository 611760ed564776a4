"""Measure what the installed package adds to Python's start-up and to `import torch`.

The hook's own time is measured inside each process, because it is smaller than
the difference between two runs. Whole imports are also timed against stock.
"""

import argparse
import os
import re
import subprocess
import sys
from statistics import median

from benchmarks.report import print_comparison, print_header, print_row
from benchmarks.steps import positive


WHOLE_IMPORT = """
import time
start = time.process_time()
import torch
print(time.process_time() - start)
"""
# Finds and checks the overlay, as `import torch` does, without running torch.
REDIRECT_ALONE = """
import importlib.util, time
start = time.process_time()
importlib.util.module_from_spec(importlib.util.find_spec("torch"))
print(time.process_time() - start)
"""


def python(*arguments: str, mode: str = "strict") -> subprocess.CompletedProcess[str]:
    variables = os.environ | {"TORCH_PATCHES": mode}
    command = [sys.executable, "-I", *arguments]
    return subprocess.run(
        command, env=variables, capture_output=True, text=True, check=True
    )


def seconds(code: str, mode: str = "strict") -> float:
    return float(python("-c", code, mode=mode).stdout)


def start_up_seconds() -> float:
    log = python("-X", "importtime", "-c", "pass").stderr
    found = re.search(r"(\d+) \|\s+torch_patches\.hook$", log, re.M)
    if found is None:
        sys.exit("Install torch-patches in this environment first.")
    return int(found[1]) / 1e6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", "--runs", type=positive, default=15)


def run(arguments: argparse.Namespace) -> None:
    rounds = range(arguments.rounds)
    start_up = median(start_up_seconds() for _ in rounds)
    seconds(WHOLE_IMPORT)  # builds the overlay
    imports = [[seconds(WHOLE_IMPORT, m) for m in ("0", "strict", "0")] for _ in rounds]
    print_comparison("step", {"import torch": list(zip(*imports))})
    redirect = median(seconds(REDIRECT_ALONE) for _ in rounds)
    print_header("the package's own time", "ms")
    print_row(["Python's start-up", f"{1000 * start_up:.2f}"])
    print_row(["finding and checking the overlay", f"{1000 * redirect:.1f}"])
