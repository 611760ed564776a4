"""Processes with and without the series, which a benchmark asks for figures in turns."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from sides import environment, REPOSITORY


def command(benchmark: str, *arguments: str) -> list[str]:
    """Runs the benchmark whose `__file__` is given, in a new process."""
    runner = str(REPOSITORY / "tools" / "benchmark.py")
    return [sys.executable, runner, Path(benchmark).stem, *arguments]


def options_given() -> list[str]:
    """The command line after the benchmark's name."""
    return sys.argv[2:]


class Worker:
    """Runs `script --serve`, which answers each line that it reads with a number."""

    def __init__(
        self, script: str, patched: bool, arguments: Sequence[str] = ()
    ) -> None:
        self.process = subprocess.Popen(
            command(script, *arguments, "--serve"),
            env=environment(patched),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, request: object) -> float:
        assert self.process.stdin and self.process.stdout
        print(request, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())

    def close(self) -> None:
        self.process.communicate()


def stock_patched_and_control(script: str) -> list[Worker]:
    return [Worker(script, patched) for patched in (False, True, False)]


def take_turns(workers: list[Worker], request: str, rounds: int) -> list[list[float]]:
    """Each worker's answers, with a different worker first in each round."""
    answers: dict[Worker, list[float]] = {worker: [] for worker in workers}
    for turn in range(rounds):
        first = turn % len(workers)
        for worker in workers[first:] + workers[:first]:
            answers[worker].append(worker.ask(request))
    return list(answers.values())
