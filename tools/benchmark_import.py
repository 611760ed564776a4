#!/usr/bin/env python3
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=15)
    runs = range(parser.parse_args().runs)
    print(f"start-up: +{median(start_up_seconds() for _ in runs) * 1e3:.2f} ms")
    seconds(WHOLE_IMPORT)  # builds the overlay
    modes = ("0", "strict", "0")
    rounds = [[seconds(WHOLE_IMPORT, mode) for mode in modes] for _ in runs]
    stock = median(first for first, _, _ in rounds)
    redirect = median(seconds(REDIRECT_ALONE) for _ in runs)
    print(f"stock import: {stock * 1e3:.0f} ms")
    print(f"redirect alone: {redirect * 1e3:.1f} ms, {redirect / stock:.1%} of that")
    print(f"patched / stock: {median(p / s for s, p, _ in rounds):.3f}")
    print(f"stock / stock: {median(again / s for s, _, again in rounds):.3f}")


if __name__ == "__main__":
    main()
