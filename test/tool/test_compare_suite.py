"""tools/compare_suite.py, on a toy torch whose `double` the series corrects."""

import shutil
import subprocess
import sys
import time

import pytest
from toy import clean_variables, install_tool, install_torch, REPOSITORY, write_files


pytestmark = pytest.mark.slow


HEADER = """\
import os, pathlib, time, unittest
import pytest, torch

PATCHED = torch.double(5) == 10
"""
OUTCOMES = """
def test_same(): assert torch.halve(4) == 2
def test_fails_on_both(): assert torch.halve(4) == 3
def test_fixed(): assert PATCHED
def test_lost(): assert not PATCHED, "pinned to stock"
def test_crashes(): PATCHED and os.abort()
def test_after_a_crash(): assert torch.halve(6) == 3

@pytest.mark.skipif(PATCHED, reason="")
def test_skipped(): assert torch.halve(2) == 1

class TestCase(unittest.TestCase):
    @unittest.expectedFailure
    def test_expected_failure(self): self.assertTrue(PATCHED)
    def test_subtest(self):
        with self.subTest(): self.assertFalse(PATCHED)
"""
COUNTED = """
def test_first():
    with open("runs", "a") as file: file.write("x")
def test_second():
    if os.path.exists("wait"):
        pathlib.Path("waiting").touch()
        time.sleep(60)
"""


class Comparison:
    def __init__(self, root):
        self.folder, self.tests = root / "project", root / "their tests"
        self.package = install_tool(self.folder)
        shutil.copytree(REPOSITORY / "tools", self.folder / "tools")
        install_torch(root / "site")
        self.variables = clean_variables() | {
            "PYTHONPATH": f"{self.folder}:{root / 'site'}",
            "TORCH_PATCHES_CACHE": str(root / "cache"),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }

    def write(self, **files):
        write_files(self.tests, {f"{n}.py": HEADER + t for n, t in files.items()})

    def start(self, *arguments):
        script = self.folder / "tools/compare_suite.py"
        return subprocess.Popen(
            [sys.executable, script, self.tests, *arguments],
            cwd=self.tests.parent,
            env=self.variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *arguments, code):
        process = self.start(*arguments)
        output = process.communicate()[0]
        assert process.returncode == code, output
        return output


@pytest.fixture
def comparison(tmp_path):
    return Comparison(tmp_path)


def series_outcomes(output):
    lines = output.splitlines()
    return {
        lines[i - 2].rpartition("::")[2]: line.split()[1]
        for i, line in enumerate(lines)
        if line.startswith("  series:")
    }


def test_it_lists_each_outcome_that_differs(comparison):
    comparison.write(test_outcomes=OUTCOMES)
    output = comparison.run("-j2", code=1)
    assert series_outcomes(output) == {
        "test_fixed": "passed",
        "test_lost": "failed",
        "test_crashes": "crashed",
        "test_skipped": "skipped",
        "test_expected_failure": "failed",
        "test_subtest": "failed",
    }
    assert "pinned to stock" in output
    assert "6 differ, 3 are the same (2 passed, 1 failed)" in output


def test_it_goes_on_after_a_hang(comparison):
    hangs = "def test_hangs(): time.sleep(600 * PATCHED)\n"
    comparison.write(test_hang=hangs + "def test_next(): assert torch.halve(2) == 1\n")
    output = comparison.run("--timeout=10", code=1)
    assert series_outcomes(output) == {"test_hangs": "hung"}
    assert "1 are the same (1 passed)" in output


@pytest.mark.parametrize(
    "line, outcome",
    [("assert not PATCHED", "not collected"), ("PATCHED and os.abort()", "crashed")],
)
def test_file_that_does_not_import(comparison, line, outcome):
    comparison.write(test_import=f"{line}\ndef test_it(): assert torch.halve(2) == 1\n")
    assert f"series: {outcome}" in comparison.run(code=1)


def test_class_that_is_not_collected(comparison):
    comparison.write(
        test_class="class TestBroken:\n"
        "    @pytest.mark.parametrize('other' if PATCHED else 'n', [2])\n"
        "    def test_it(self, n): assert torch.halve(n) == 1\n"
        "def test_next(): assert torch.halve(2) == 1\n"
    )
    output = comparison.run(code=1)
    assert "series: not collected" in output and "1 are the same" in output


def test_project_that_asks_for_workers(comparison):
    comparison.write(test_outcomes=OUTCOMES)
    (comparison.tests / "pytest.ini").write_text("[pytest]\naddopts = -p xdist -n2 -x")
    assert "6 differ, 3 are the same" in comparison.run(code=1)


def test_it_resumes_and_runs_only_what_changed(comparison):
    comparison.write(test_counted=COUNTED)
    runs, wait = comparison.tests / "runs", comparison.tests / "wait"
    wait.touch()
    process = comparison.start()
    while not (comparison.tests / "waiting").exists() and process.poll() is None:
        time.sleep(0.05)
    process.terminate()
    assert "resumes" in process.communicate()[0]
    wait.unlink()
    for _ in range(2):
        assert "0 differ, 2 are the same" in comparison.run(code=0)
        assert runs.read_text() == "xx"
    comparison.variables["TORCH_PATCHES_SKIP"] = "fix_negate"
    comparison.run(code=0)
    assert runs.read_text() == "xxx"


def test_nothing_to_compare_is_an_error(comparison):
    assert "there is no test file" in comparison.run(code=2)
    comparison.write(test_broken="import no_such_module\n")
    assert "no_such_module" in comparison.run(code=2)


def test_bad_expression_is_an_error(comparison):
    comparison.write(test_counted=COUNTED)
    assert "pytest did not start" in comparison.run("-k", "not (", code=2)
