"""Run pytest on one file, and log each test as it starts and as it ends.

    python record.py JOURNAL FILE [PYTEST OPTION...]

Tests that the journal has an outcome for are not run again. This script imports
nothing of the project, since it runs beside the tests under comparison.
"""

import json
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest


WHOLE_FILE = ""  # stands for a test's name where the file did not get that far


def append(journal: Path, **entry: Any) -> None:
    # A leading newline ends a line that a killed process left unfinished.
    with journal.open("a", encoding="utf-8") as file:
        file.write(f"\n{json.dumps(entry)}")


def read(journal: Path) -> list[dict[str, Any]]:
    lines = journal.read_text(encoding="utf-8").split("\n") if journal.exists() else []
    entries = []
    for line in lines:
        try:
            entries.append(json.loads(line))
        except json.JSONDecodeError:
            continue
    return entries


def _name(node_id: str) -> str:
    return node_id.partition("::")[2]


def _cause(report: pytest.TestReport | pytest.CollectReport) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    text = crash.message if crash else report.longreprtext.strip().rpartition("\n")[2]
    return text.partition("\n")[0][:200]


class Recorder:
    def __init__(self, journal: Path) -> None:
        self.journal = journal
        self.reports: list[pytest.TestReport] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        # Whatever the project's settings, tests run here, one at a time, to the end.
        config.option.numprocesses = config.option.maxfail = 0
        config.option.continue_on_collection_errors = True
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        ended = {entry["test"] for entry in read(self.journal) if "outcome" in entry}
        items[:] = [item for item in items if _name(item.nodeid) not in ended]

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            outcome = "skipped" if report.skipped else "not collected"
            name = _name(report.nodeid)
            append(self.journal, test=name, outcome=outcome, cause=_cause(report))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.reports = []
        append(self.journal, test=_name(nodeid))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.reports.append(report)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        outcome, cause = "passed", ""
        if failed := [report for report in self.reports if report.failed]:
            outcome, cause = "failed", _cause(failed[0])
        elif any(hasattr(report, "wasxfail") for report in self.reports):
            outcome = "xpassed" if all(r.passed for r in self.reports) else "xfailed"
        elif any(report.skipped for report in self.reports):
            outcome = "skipped"
        append(self.journal, test=_name(nodeid), outcome=outcome, cause=cause)


def main() -> None:
    del sys.path[0]
    journal, arguments = Path(sys.argv[1]), sys.argv[2:]
    # torch's test utilities parse sys.argv when they are imported.
    del sys.argv[1:]
    options = ["-q", "--tb=line", "-pno:cacheprovider", "-pno:logging"]
    code = pytest.main([*options, *arguments], plugins=[Recorder(journal)])
    append(journal, exit_code=int(code))


if __name__ == "__main__":
    main()
