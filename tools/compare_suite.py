#!/usr/bin/env python3
"""Run tests on stock torch and with the series, and list those whose outcomes differ.

A test that crashes or hangs gets that as its outcome, and the rest go on. The same
command again resumes: a file is only run anew if it, torch or the series has changed.
Exits with 1 if an outcome differs, and with 2 if there was nothing to compare.
"""

import argparse
import hashlib
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import as_completed, ThreadPoolExecutor
from pathlib import Path

from tqdm import tqdm

from sides import environment
from suite.record import WHOLE_FILE
from suite.run import FileRun, Outcome
from torch_patches.errors import TorchPatchesError
from torch_patches.stack.installed import InstalledTorch


SIDES = ("stock", "series")
ABSENT = Outcome("not run")


def find_files(paths: list[Path]) -> list[Path]:
    files = []
    for path in paths:
        found = [*path.rglob("test_*.py"), *path.rglob("*_test.py")]
        if not found and not path.is_file():
            raise TorchPatchesError(f"there is no test file at {path}.")
        files += sorted(found) or [path]
    return list(dict.fromkeys(file.resolve() for file in files))


def plan_side(
    side: str, files: list[Path], arguments: argparse.Namespace
) -> list[FileRun]:
    variables = environment(patched=side == "series")
    paths = variables["PYTHONPATH"], *os.environ.get("PYTHONPATH", "").split(os.pathsep)
    variables["PYTHONPATH"] = os.pathsep.join(os.path.abspath(p) for p in paths if p)
    options = ["-k", arguments.k] if arguments.k else []
    torch = InstalledTorch.find()
    # The overlay's path is a digest of the series.
    setting = torch.folder, torch.version, variables["PYTHONPATH"], options
    runs = []
    for file in files:
        digest = hashlib.sha256(repr((setting, file, file.read_bytes())).encode())
        name = f"{file.stem}-{side}-{digest.hexdigest()[:12]}.jsonl"
        runs.append(FileRun(file, arguments.state.resolve() / name, variables, options))
    return runs


def finish_all(runs: list[FileRun], jobs: int, timeout: float) -> None:
    stop = threading.Event()
    with ThreadPoolExecutor(jobs) as pool:
        futures = [pool.submit(run.finish, timeout, stop) for run in runs]
        try:
            for future in tqdm(as_completed(futures), total=len(runs), disable=None):
                future.result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def describe(outcome: Outcome) -> str:
    return f"{outcome.name} ({outcome.cause})" if outcome.cause else outcome.name


def report(stock_runs: list[FileRun], series_runs: list[FileRun]) -> int:
    same: Counter[str] = Counter()
    different = 0
    for stock_run, series_run in zip(stock_runs, series_runs):
        stock, series = stock_run.outcomes(), series_run.outcomes()
        path = os.path.relpath(stock_run.file)
        for test in {**stock, **series}:
            before, after = stock.get(test, ABSENT), series.get(test, ABSENT)
            if before.name != after.name:
                different += 1
                print(f"{path}::{test}".removesuffix("::"))
                print(f"  stock:  {describe(before)}\n  series: {describe(after)}")
            elif test == WHOLE_FILE:
                print(f"{path} ran on neither side: {describe(before)}")
            else:
                same[before.name] += 1
    if not same and not different:
        raise TorchPatchesError("no test ran.")
    counts = ", ".join(f"{count} {name}" for name, count in same.most_common())
    print(f"{different} differ, {same.total()} are the same ({counts or 'none'})")
    return int(different > 0)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("paths", metavar="PATH", nargs="+", type=Path, help="a test file or a folder")
    add("-k", metavar="EXPRESSION", help="only these tests, as for pytest")
    add("-j", "--jobs", type=int, default=1, help="files at a time")
    add("--timeout", type=float, default=300, help="seconds for a test or an import")
    add(
        "--state",
        type=Path,
        default=Path(".compare_suite"),
        help="the folder for outcomes and logs; delete it to start afresh",
    )
    add("--side", choices=SIDES, help="run one side now, and compare later")
    arguments = parser.parse_args()
    if arguments.jobs < 1 or arguments.timeout <= 0:
        parser.error("--jobs and --timeout must be positive")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    files = find_files(arguments.paths)
    arguments.state.mkdir(parents=True, exist_ok=True)
    sides = [arguments.side] if arguments.side else SIDES
    runs = [plan_side(side, files, arguments) for side in sides]
    finish_all(
        [r for pair in zip(*runs) for r in pair], arguments.jobs, arguments.timeout
    )
    return 0 if arguments.side else report(*runs)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except (TorchPatchesError, OSError, subprocess.CalledProcessError) as error:
        print(f"compare_suite.py: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("Stopped. The same command resumes.", file=sys.stderr)
        sys.exit(130)
