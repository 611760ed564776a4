"""Get an outcome for each test of a file, whatever the tests do to their process."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pytest

from suite import record
from torch_patches.errors import TorchPatchesError


_RAN = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
_NO_TESTS = pytest.ExitCode.NO_TESTS_COLLECTED


class Outcome(NamedTuple):
    name: str
    cause: str = ""


@dataclass(frozen=True)
class FileRun:
    """One file on one side. Its journal holds all that is known, so it can resume."""

    file: Path
    journal: Path
    environment: dict[str, str]
    options: Sequence[str]

    def outcomes(self) -> dict[str, Outcome]:
        return {
            entry["test"]: Outcome(entry["outcome"], entry["cause"])
            for entry in record.read(self.journal)
            if "outcome" in entry
        }

    def finish(self, timeout: float, stop: threading.Event) -> None:
        while not self._is_finished():
            known = len(record.read(self.journal))
            ending = self._run_process(timeout, stop)
            if stop.is_set():
                return
            self._account_for(record.read(self.journal)[known:], ending)

    def _is_finished(self) -> bool:
        return any("finished" in entry for entry in record.read(self.journal))

    def _account_for(self, entries: list[dict], ending: Outcome) -> None:
        code = entries[-1].get("exit_code") if entries else None
        tests = [entry for entry in entries if "test" in entry]
        if code == pytest.ExitCode.USAGE_ERROR and not tests:
            raise TorchPatchesError(f"pytest did not start; see {self._log}")
        if tests and "outcome" not in tests[-1]:
            self._blame(tests[-1]["test"], ending)
        elif code in (*_RAN, _NO_TESTS) or record.WHOLE_FILE in self.outcomes():
            record.append(self.journal, finished=True)
        elif all("outcome" in entry for entry in tests):  # none started
            self._blame(record.WHOLE_FILE, ending)
            record.append(self.journal, finished=True)

    def _blame(self, test: str, ending: Outcome) -> None:
        record.append(self.journal, test=test, outcome=ending.name, cause=ending.cause)

    @property
    def _log(self) -> Path:
        return self.journal.with_suffix(".log")

    def _run_process(self, timeout: float, stop: threading.Event) -> Outcome:
        """Gives the outcome for the test that was running at the end, if one was."""
        self.journal.touch()
        with self._log.open("a") as log:
            script = [sys.executable, record.__file__, str(self.journal)]
            process = subprocess.Popen(
                [*script, self.file.name, *self.options],
                cwd=self.file.parent,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            while process.poll() is None and not stop.wait(0.1):
                if time.time() - self.journal.stat().st_mtime > timeout:
                    return Outcome("hung", f"no end after {timeout:g} s")
        finally:
            # The whole group, as a test may leave workers behind.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        code = process.returncode
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return Outcome("crashed", str(cause))
