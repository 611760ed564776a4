"""Times named steps in workers with and without the series, which take turns."""

import argparse
import contextlib
import gc
import sys
import time
from collections.abc import Callable, Iterable, Iterator

from benchmarks.report import print_comparison
from benchmarks.workers import stock_patched_and_control, take_turns, Worker


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def add_worker_arguments(parser: argparse.ArgumentParser, rounds: int) -> None:
    parser.epilog = (
        "Times are CPU time. A ratio is the median of the rounds, with its quartiles.\n"
        "A second stock process shows how much of a ratio is noise."
    )
    parser.add_argument("--rounds", type=positive, default=rounds)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)


def cpu_seconds(step: Callable[[], object], calls: int = 1) -> float:
    gc.collect()
    start = time.process_time()
    for _ in range(calls):
        step()
    return (time.process_time() - start) / calls


def answer(measure: Callable[[str], float]) -> None:
    """A worker's loop: one figure for each request."""
    gc.freeze()
    for line in sys.stdin:
        print(measure(line.strip()), flush=True)
    gc.unfreeze()


@contextlib.contextmanager
def workers_for(benchmark: str) -> Iterator[list[Worker]]:
    workers = stock_patched_and_control(benchmark)
    with contextlib.ExitStack() as stack:
        for worker in workers:
            stack.callback(worker.close)
        yield workers


def compare(workers: list[Worker], steps: Iterable[str], rounds: int) -> None:
    print_comparison("step", {s: take_turns(workers, s, rounds) for s in steps})
