"""Run tests with pytest, on a torch in which chosen files are patched."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from torch_patches.installed import encode, InstalledTorch
from torch_patches.overlay import MANIFEST
from torch_patches.plan import Texts
from torch_patches.series import read_test
from torch_patches.shadow import write_shadow


_SECONDS_PER_RUN = 1200
# A handler on its trace logger makes torch serialize each graph that it compiles.
_PYTEST_INI = "[pytest]\naddopts = -p no:cacheprovider -p no:logging --tb=line\n"
_CONFTEST = """\
import gc

# Importing torch and tracing make millions of objects that stay alive.
gc.set_threshold(200_000)


def pytest_collection_modifyitems(items):
    items[:] = items[:{first}]
"""
_thread = threading.local()


@dataclass(frozen=True)
class Run:
    passed: int
    failures: list[str]
    crash: str = ""  # why pytest gave no verdict on the tests
    reached: int = 0  # how many tests it came to, skipped ones included


def run_tests(
    tests: Sequence[str],
    torch: InstalledTorch,
    files: Texts,
    stop_at_failure: bool,
    first: int | None = None,
) -> Run:
    if not tests:
        return Run(0, [], "it names no test")
    with _shadow(torch, files) as site:
        report = site / "report.xml"
        # Copies, so that no bytecode or configuration of the user's comes into it.
        for test in tests:
            (site / test).parent.mkdir(parents=True, exist_ok=True)
            (site / test).write_bytes(encode(read_test(test)))
        (site / "pytest.ini").write_text(_PYTEST_INI)
        (site / "conftest.py").write_text(_CONFTEST.format(first=first))
        path = os.pathsep.join(filter(None, (str(site), os.environ.get("PYTHONPATH"))))
        variables = {"PYTHONPATH": path, "TORCH_PATCHES": "0", "PYTEST_ADDOPTS": ""}
        command = [sys.executable, "-m", "pytest", "-q"]
        command += [f"--junitxml={report}", f"--maxfail={int(stop_at_failure)}", *tests]
        try:
            done = subprocess.run(
                command,
                cwd=site,
                env=os.environ | variables,
                capture_output=True,
                text=True,
                timeout=_SECONDS_PER_RUN,
            )
        except subprocess.TimeoutExpired:
            return Run(0, [f"no end after {_SECONDS_PER_RUN} s"])
        if done.returncode < 0:
            return Run(0, [f"killed by signal {-done.returncode}"])
        if not report.exists() or done.returncode > 2:
            return Run(
                0,
                [],
                _first_line((done.stderr or done.stdout).strip().rpartition("\n")[2]),
            )
        run = _read_report(report)
    if done.returncode and not run.failures:
        return Run(run.passed, ["a subtest failed"])
    return run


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


def _read_report(report: Path) -> Run:
    passed, failures = 0, []
    cases = list(ElementTree.parse(report).iter("testcase"))
    for case in cases:
        faults = [*case.findall("failure"), *case.findall("error")]
        failures += [
            f"{case.get('name')}: {_first_line(f.get('message', ''))}" for f in faults
        ]
        passed += not faults and case.find("skipped") is None
    return Run(passed, failures, reached=len(cases))


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:160]
