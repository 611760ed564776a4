"""Runs the script in a child process, and collects what it reports."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch_patches.checker.report import Cell, Report


EVENTS = "events.jsonl"
_JOB = "job.json"
_TAIL_LINES = 15


@dataclass
class Job:
    """What the command asks of one run of the script."""

    script: str
    arguments: list[str]
    #: Keywords of ``check``.
    options: dict[str, Any] = field(default_factory=dict)
    inputs: str | None = None
    repro: str | None = None
    #: Check these programs alone, and end the script after the last.
    only: list[str] = field(default_factory=list)
    #: End the script once one of these steps ranks below this.
    floor: dict[str, int] = field(default_factory=dict)
    #: Tell which of these lines each step runs: for each file, the patch of each line.
    trace: dict[str, dict[str, str]] = field(default_factory=dict)
    #: Wait before importing any of these modules, or else once torch is imported.
    #: Each run is then a fork from that point.
    pause: list[str] | None = None

    def write(self, folder: Path) -> None:
        (folder / _JOB).write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, folder: Path) -> "Job":
        return cls(**json.loads((folder / _JOB).read_text()))


@dataclass
class ScriptRun:
    reports: dict[str, Report] = field(default_factory=dict)
    #: The programs that could not be checked, and why.
    errors: dict[str, str] = field(default_factory=dict)
    #: How the script went wrong, if it did, and the end of what it printed.
    failure: str = ""
    output: str = ""
    #: The failure was export's own error, which the table shows.
    by_export: bool = False
    hung: bool = False
    #: The program and the step that are under way.
    active: tuple[str, str] | None = None
    #: By program, step and patch: the lines run that a plain layer does not, and all.
    lines_run: dict[str, dict[str, dict[str, list[int]]]] = field(default_factory=dict)
    #: By program: what to say about its reproduction.
    repros: dict[str, str] = field(default_factory=dict)

    def take(self, event: dict[str, Any]) -> None:
        self.active, program = None, event.get("program", "")
        if "raised" in event:
            self.failure = f"raised {event['raised']}"
            self.by_export = event["by_export"]
        elif "error" in event:
            self.reports.pop(program, None)
            self.errors[program] = event["error"]
        elif "lines_run" in event:
            self.lines_run[program] = event["lines_run"]
        elif "repro" in event:
            self.repros[program] = event["repro"]
        else:
            self.reports[program] = Report.from_dict(event["report"])
            if event["step"] is not None:
                self.active = program, event["step"]

    def end(self, status: int | None, timeout: float) -> None:
        """`status` is None if the script had to be stopped."""
        if status is None:
            self.hung = True
            self.failure = f"made no progress for {timeout:g} s (see --timeout)"
        elif status < 0:
            self.failure = (
                f"was killed by signal {-status} ({signal.strsignal(-status)})"
            )
        elif (status or self.active) and not self.failure:
            self.failure = f"exited with {status}"
        if self.active and self.active[1]:
            program, step = self.active
            self.reports[program].cells[step] = Cell(
                "refused", f"the process {self.failure}"
            )
            self.failure += f" in the step {step} of {program}"


#: Is shown the run so far, several times a second.
Show = Callable[[ScriptRun], object]


class Script:
    """A process of the script. One that pauses serves many runs."""

    def __init__(self, job: Job, variables: dict[str, str]) -> None:
        #: The modules of torch that it had imported when it paused.
        self.imported: set[str] = set()
        with contextlib.ExitStack() as stack:
            name = stack.enter_context(
                tempfile.TemporaryDirectory("", "torch-patches-")
            )
            self._folder = Path(name)
            job.write(self._folder)
            self._events, self._output = (
                stack.enter_context(open(self._folder / file, "w+", errors="replace"))
                for file in (EVENTS, "output")
            )
            # Held open, so that a request to a child that has died raises nothing.
            requests, self._requests = os.pipe()
            stack.callback(os.close, requests)
            stack.callback(os.close, self._requests)
            module = "torch_patches.checker.child"
            self._child = subprocess.Popen(
                [sys.executable, "-u", "-m", module, name, str(requests)],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                pass_fds=[requests],
                start_new_session=True,
            )
            stack.callback(self._stop)
            self.close = stack.pop_all().close

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def run_again(self, job: Job, timeout: float, show: Show) -> ScriptRun:
        draft = self._folder / "next"
        draft.mkdir(exist_ok=True)
        job.write(draft)  # The child may be reading the first one just now.
        os.write(self._requests, b".")
        return self.wait(timeout, show)

    def wait(self, timeout: float, show: Show) -> ScriptRun:
        """`timeout` starts anew with each step."""
        run, status, unread = ScriptRun(), None, ""
        deadline = time.monotonic() + timeout
        while status is None and time.monotonic() < deadline:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = self._child.wait(0.1)
            *lines, unread = (unread + self._events.read()).split("\n")
            for event in map(json.loads, lines):
                deadline = time.monotonic() + timeout
                if "imported" in event:
                    self.imported = set(event["imported"])
                elif "exit" in event:
                    status = event["exit"]
                else:
                    run.take(event)
            show(run)
        if status is None:
            self._stop()
        run.end(status, timeout)
        with open(self._output.name, errors="replace") as output:
            run.output = "".join(deque(output, _TAIL_LINES)).rstrip()
        return run

    def _stop(self) -> None:
        if self.is_alive:
            # With it go its forks, workers and compilers.
            os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()


def run_script(
    job: Job, variables: dict[str, str], timeout: float, show: Show
) -> ScriptRun:
    with contextlib.closing(Script(job, variables)) as script:
        return script.wait(timeout, show)
