"""Run test files with pytest, on a torch in which chosen files are patched."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from torch_patches.diff.text import encode
from torch_patches.fork.test_files import read_test
from torch_patches.overlay.lookup import MANIFEST
from torch_patches.overlay.shadow import write_shadow
from torch_patches.stack.installed import InstalledTorch
from torch_patches.stack.plan import Texts


_SECONDS_PER_TEST = 1200
# A handler on its trace logger makes torch serialize each graph that it compiles.
_PYTEST_INI = """\
[pytest]
addopts = -p no:cacheprovider -p no:logging --tb=line --continue-on-collection-errors
"""
_thread = threading.local()


@dataclass(frozen=True)
class Order:
    """What to run of a file. By default it stops at the first failure."""

    only: Sequence[str] | None = None
    until_a_pass: bool = False
    until_an_error: bool = False  # that torch raises, past failed assertions


class Entry(NamedTuple):
    test: str  # pytest's node id, or a path for what befell a file as a whole
    outcome: str  # started, passed, failed or skipped
    cause: str = ""
    error: str = ""

    @property
    def file(self) -> str:
        return self.test.partition("::")[0]

    def __str__(self) -> str:
        first_line = self.cause.strip().partition("\n")[0]
        return f"{self.test.rpartition('::')[2]}: {first_line[:160]}"


@dataclass(frozen=True)
class Run:
    entries: list[Entry] = field(default_factory=list)
    crash: str = ""  # why pytest gave no verdict on the tests

    @property
    def passed(self) -> int:
        return sum(entry.outcome == "passed" for entry in self.entries)

    @property
    def failures(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.outcome == "failed"]

    @property
    def first_error(self) -> str:
        return next((entry.error for entry in self.failures if entry.error), "")


def run_files(
    orders: Mapping[str, Order], torch: InstalledTorch, files: Texts
) -> dict[str, Run]:
    """One process runs them all. If it dies, another takes the files that are left."""
    if not orders:
        return {}
    with _shadow(torch, files) as site:
        # Copies, so that no bytecode or configuration of the user's comes into it.
        for test in orders:
            (site / test).parent.mkdir(parents=True, exist_ok=True)
            (site / test).write_bytes(encode(read_test(test)))
        (site / "pytest.ini").write_text(_PYTEST_INI)
        (site / "orders.json").write_text(json.dumps(orders, default=asdict))
        shutil.copyfile(Path(__file__).with_name("recorder.py"), site / "conftest.py")
        return _run_to_the_end(site, list(orders))


def _run_to_the_end(site: Path, tests: list[str]) -> dict[str, Run]:
    if not tests:
        return {}
    journal, death = _run_pytest(site, tests)
    if not journal:
        return dict.fromkeys(tests, Run(crash=death or "no test ran"))
    if death and journal[-1].outcome == "started":
        journal.append(Entry(journal[-1].test, "failed", death))
    elif death and len(tests) == 1:
        journal.append(Entry(tests[0], "failed", death))
    elif death:  # between tests or on the way out, so any file may be the cause
        half = len(tests) // 2
        return _run_to_the_end(site, tests[:half]) | _run_to_the_end(site, tests[half:])
    runs: dict[str, Run] = {}
    for entry in journal:
        if entry.outcome != "started":
            runs.setdefault(entry.file, Run()).entries.append(entry)
    left = [test for test in tests if test not in runs]
    if death:
        return runs | _run_to_the_end(site, left)
    return runs | dict.fromkeys(left, Run(crash="no test ran"))


def _run_pytest(site: Path, tests: list[str]) -> tuple[list[Entry], str]:
    """The journal, and why the process ended if it did so before its time."""
    journal, log = site / "journal", site / "log"
    journal.write_text("")
    path = os.pathsep.join(filter(None, (str(site), os.environ.get("PYTHONPATH"))))
    variables = {"PYTHONPATH": path, "TORCH_PATCHES": "0", "PYTEST_ADDOPTS": ""}
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "pytest", "-q", *tests],
            cwd=site,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    code = _wait(process, journal)
    entries = [Entry(*json.loads(line)) for line in journal.read_text().splitlines()]
    if code is None:
        return entries, f"no end after {_SECONDS_PER_TEST} s"
    if code < 0:
        return entries, f"killed by signal {-code}"
    if entries[-1:] == [Entry("", "finished")]:
        return entries[:-1], ""
    last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
    return entries, f"exit code {code}: {last_line[:160]}"


def _wait(process: subprocess.Popen[bytes], journal: Path) -> int | None:
    """The exit code, or None if the journal stood still for too long."""
    size, since = 0, time.monotonic()
    try:
        while time.monotonic() - since < _SECONDS_PER_TEST:
            try:
                return process.wait(1)
            except subprocess.TimeoutExpired:
                if journal.stat().st_size != size:
                    size, since = journal.stat().st_size, time.monotonic()
        return None
    finally:
        process.kill()
        process.wait()


@contextmanager
def _shadow(torch: InstalledTorch, files: Texts) -> Iterator[Path]:
    # One path for each thread, since Inductor precompiles its headers for each path.
    if not hasattr(_thread, "scratch"):
        _thread.scratch = tempfile.TemporaryDirectory(prefix="torch-patches-proof-")
    site = Path(_thread.scratch.name, "site")
    site.mkdir()
    try:
        write_shadow(site, torch, files)
        (site / MANIFEST).write_text("{}")
        yield site
    finally:
        shutil.rmtree(site)
