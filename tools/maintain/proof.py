"""Run a patch's tests without it and with it, and judge what that shows."""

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

from maintain import REPOSITORY
from torch_patches.installed import InstalledTorch
from torch_patches.overlay import MANIFEST
from torch_patches.patch import Patch
from torch_patches.plan import make_plan, Texts
from torch_patches.settings import Settings
from torch_patches.shadow import write_shadow


FIXES = "fixes a fault"
NOT_NEEDED = "no longer needed"
BROKEN = "broken here"
NO_FIT = "does not apply"
_SECONDS_PER_RUN = 1200
_thread = threading.local()


@dataclass(frozen=True)
class Run:
    passed: int
    failures: list[str]
    crash: str = ""  # why pytest gave no verdict on the tests


@dataclass(frozen=True)
class Proof:
    name: str
    verdict: str
    detail: str


def prove(patch: Patch, patches: Sequence[Patch], torch: InstalledTorch) -> Proof:
    """Both runs have the patch's requirements and no other patch, as in a fork."""
    plan = make_plan(patches, torch, Settings(only=(patch.name,)))
    outcome = next(o for o in plan.outcomes if o.patch is patch)
    others = [o for o in plan.outcomes if o is not outcome]
    files_without = {path: text for o in others for path, text in o.after.items()}
    without = run_tests(patch.tests, torch, files_without, stop_at_failure=True)
    if without.passed and not without.failures and not without.crash:
        return Proof(patch.name, NOT_NEEDED, f"{without.passed} passed without it")
    if outcome.left_out:
        return Proof(patch.name, NO_FIT, outcome.reason)
    patched = run_tests(patch.tests, torch, plan.files, stop_at_failure=False)
    if patched.crash or patched.failures:
        return Proof(
            patch.name, BROKEN, f"with it: {patched.crash or patched.failures[0]}"
        )
    if not without.failures and not without.crash:
        return Proof(
            patch.name, NOT_NEEDED, "its tests skip: this torch lacks the feature"
        )
    if without.crash or not patched.passed:
        return Proof(
            patch.name,
            BROKEN,
            f"without it: {without.crash}" if without.crash else "with it: no test ran",
        )
    return Proof(
        patch.name, FIXES, f"{patched.passed} passed; without it: {without.failures[0]}"
    )


def run_tests(
    tests: Sequence[str], torch: InstalledTorch, files: Texts, stop_at_failure: bool
) -> Run:
    if not tests:
        return Run(0, [], "it names no test")
    with _shadow(torch, files) as site:
        report = site / "report.xml"
        path = os.pathsep.join(filter(None, (str(site), os.environ.get("PYTHONPATH"))))
        command = [sys.executable, "-m", "pytest", "-q", "-pno:cacheprovider"]
        command += [f"--junitxml={report}", f"--maxfail={int(stop_at_failure)}", *tests]
        try:
            done = subprocess.run(
                command,
                cwd=REPOSITORY,
                env={**os.environ, "PYTHONPATH": path, "TORCH_PATCHES": "0"},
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
    for case in ElementTree.parse(report).iter("testcase"):
        faults = [*case.findall("failure"), *case.findall("error")]
        failures += [
            f"{case.get('name')}: {_first_line(f.get('message', ''))}" for f in faults
        ]
        passed += not faults and case.find("skipped") is None
    return Run(passed, failures)


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:160]
