"""The conftest.py of a proof. It stops each file early, and keeps a journal.

A test is entered as it starts and as it ends, so that a crash can be traced to it.
"""

import gc
import json
import re
import traceback
from pathlib import Path

import pytest


_HERE = Path(__file__).parent
_orders = json.loads((_HERE / "orders.json").read_text())
_reports: list[pytest.TestReport] = []
_errors: list[str] = []
_settled: set[str] = set()

# Importing torch and tracing make millions of objects that stay alive.
gc.set_threshold(200_000)


def _file(test: str) -> str:
    return test.partition("::")[0]


def _enter(test: str, outcome: str, cause: str = "", error: str = "") -> None:
    with open(_HERE / "journal", "a", encoding="utf-8") as journal:
        print(json.dumps([test, outcome, cause, error]), file=journal)
    order = _orders.get(_file(test))
    if (outcome == "failed" and (error or not order["until_an_error"])) or (
        outcome == "passed" and order["until_a_pass"]
    ):
        _settled.add(_file(test))


def _error_of_torch(error: BaseException | None) -> str:
    """What torch raised, as opposed to a test's own assertion."""
    if error is None:
        return ""
    frames = traceback.extract_tb(error.__traceback__)
    if frames and re.search(r"/(test/patches|testing|unittest)/", frames[-1].filename):
        return _error_of_torch(error.__context__)
    if type(error) is Exception and error.__cause__:  # only says which pass failed
        return _error_of_torch(error.__cause__)
    message = str(error).partition("To execute this test")[0]
    return " ".join([f"{type(error).__name__}:", *message.split()])


def _cause(report: pytest.TestReport | pytest.CollectReport) -> str:
    if crash := getattr(report.longrepr, "reprcrash", None):
        return str(crash.message)
    return report.longreprtext.strip().rpartition("\n")[2].removeprefix("E   ")


def pytest_collectstart(collector: pytest.Collector) -> None:
    if collector.nodeid in _orders:
        _enter(collector.nodeid, "started")


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if not report.passed and (file := _file(report.nodeid)) in _orders:
        _enter(file, report.outcome, _cause(report))


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    def is_wanted(test: str) -> bool:
        only = _orders[_file(test)]["only"]
        return only is None or test in only

    items[:] = [item for item in items if is_wanted(item.nodeid)]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if _file(item.nodeid) in _settled:
        pytest.skip("its file has a verdict")


def pytest_runtest_logstart(nodeid: str) -> None:
    _reports.clear()
    _errors.clear()
    if _file(nodeid) not in _settled:
        _enter(nodeid, "started")


def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> None:
    if call.excinfo:
        _errors.append(_error_of_torch(call.excinfo.value))


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    _reports.append(report)


def pytest_runtest_logfinish(nodeid: str) -> None:
    if _file(nodeid) in _settled:
        return
    # Subtests report before their test does.
    calls = [report for report in _reports if report.when == "call"]
    if failed := [report for report in _reports if report.failed]:
        _enter(nodeid, "failed", _cause(failed[0]), next(filter(None, _errors), ""))
    else:
        _enter(nodeid, calls[-1].outcome if calls else "skipped")


def pytest_sessionfinish(exitstatus: int) -> None:
    codes = pytest.ExitCode
    if exitstatus in (codes.OK, codes.TESTS_FAILED, codes.NO_TESTS_COLLECTED):
        _enter("", "finished")
