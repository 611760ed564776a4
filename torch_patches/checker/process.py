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
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch_patches.checker.job import EVENTS, Job
from torch_patches.checker.report import Cell, Report


_TAIL_LINES = 15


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

    def take(self, event: dict[str, Any]) -> None:
        self.active = None
        if "raised" in event:
            self.failure = f"raised {event['raised']}"
            self.by_export = event["by_export"]
        elif "error" in event:
            self.reports.pop(event["program"], None)
            self.errors[event["program"]] = event["error"]
        else:
            self.reports[event["program"]] = Report.from_dict(event["report"])
            if event["step"]:
                self.active = event["program"], event["step"]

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
        if self.active:
            program, step = self.active
            self.reports[program].cells[step] = Cell(
                "refused", f"the process {self.failure}"
            )
            self.failure += f" in the step {step} of {program}"


def run_script(
    job: Job, variables: dict[str, str], timeout: float, show: Callable[[str], object]
) -> ScriptRun:
    """`timeout` starts anew with each step. `show` is told what is going on."""
    run = ScriptRun()
    with tempfile.TemporaryDirectory(prefix="torch-patches-check-") as name:
        folder = Path(name)
        job.write(folder)
        with (
            open(folder / EVENTS, "w+", encoding="utf-8") as events,
            open(folder / "output", "w+", errors="replace") as output,
        ):
            child = subprocess.Popen(
                [sys.executable, "-u", "-m", "torch_patches.checker.child", name],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            try:
                status, unread, deadline = None, "", time.monotonic() + timeout
                while status is None and time.monotonic() < deadline:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        status = child.wait(0.2)
                    *lines, unread = (unread + events.read()).split("\n")
                    for line in lines:
                        run.take(json.loads(line))
                        deadline = time.monotonic() + timeout
                    show(": ".join(run.active or ["the script"]))
            finally:
                if child.poll() is None:
                    # With it go its workers and compilers.
                    os.killpg(child.pid, signal.SIGKILL)
                    child.wait()
            run.end(status, timeout)
            output.seek(0)
            run.output = "".join(deque(output, _TAIL_LINES)).rstrip()
    return run
