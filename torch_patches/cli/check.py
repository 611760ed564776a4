"""``torch-patches check``: is a script's exported model right, and with which patches?"""

import argparse
import contextlib
import filecmp
import json
import os
import shlex
import shutil
import sys
import tempfile
import textwrap
import time
from collections.abc import Iterator
from typing import Any

from torch_patches.bisect.trials import Trials
from torch_patches.checker.findings import Finding
from torch_patches.checker.process import Job, run_script, ScriptRun, Show
from torch_patches.checker.report import check_options, DEFAULT_STEPS, MAX_INPUTS
from torch_patches.checker.search import Search
from torch_patches.checker.waivers import SYNTAX, tolerance_waiver, Waivers
from torch_patches.errors import TorchPatchesError, UsageError
from torch_patches.overlay.loader import ensure_overlay
from torch_patches.stack.installed import InstalledTorch
from torch_patches.stack.settings import Settings


_EPILOG = """\
Options go before SCRIPT. The script, with its side effects, runs twice: on stock torch,
then with the series. If they differ, it runs a few more times, as far as its export.
Exit status: 0 if every step is right with the series, or waived; 1 if one is not; 2 if
the script or the check fails."""
# In a log, a step is named only after so many seconds of silence.
_QUIET_SECONDS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] SCRIPT [ARGS]"
    parser.epilog = _EPILOG
    # Or the script's own `--max` would be an ambiguous option of ours.
    parser.allow_abbrev = False
    add = parser.add_argument
    add("script", metavar="SCRIPT", help="a Python file that calls torch.export.export")
    arguments = add(
        "arguments", metavar="ARGS", nargs=argparse.REMAINDER, help="passed on to it"
    )
    arguments.required = False
    add(
        "--program",
        metavar="FILE",
        help="check this saved program, compiled package or .onnx file against the "
        "script's model, and stop the script there",
    )
    add("--aoti", action="store_true", help="also compile with AOTInductor")
    add(
        "--steps",
        metavar="A,B",
        help=f"the steps after export and module (default: {','.join(DEFAULT_STEPS)})",
    )
    add(
        "--inputs",
        metavar="FILE",
        help="more inputs: a list, written by torch.save, of tuples of arguments, "
        "dicts of keyword arguments, or pairs of both",
    )
    add(
        "--waive",
        metavar="WHAT",
        action="append",
        default=[],
        help=f"an expected difference, as {SYNTAX}, where PLACE is an output such "
        "as output.logits, an argument's name, or narrow; may be repeated",
    )
    add("--rtol", metavar="R", type=float, help="the relative tolerance, everywhere")
    add("--atol", metavar="A", type=float, help="the absolute tolerance, everywhere")
    add(
        "--repro",
        metavar="DIR",
        help="write a script there that shows the fault without this package",
    )
    add(
        "--max-size",
        metavar="N",
        type=int,
        help="the largest size to try in a dynamic dimension (default: by the example)",
    )
    add(
        "--max-inputs",
        metavar="N",
        type=int,
        default=MAX_INPUTS,
        help="how many other values and sizes to generate (default: %(default)s)",
    )
    add(
        "--timeout",
        metavar="SECONDS",
        type=float,
        default=300,
        help="stop a script that neither starts a step nor ends for so long "
        "(default: %(default)s)",
    )
    add("--no-search", action="store_true", help="do not look for the patches")
    add("--json", action="store_true", help="print JSON")


class _Output:
    """Progress goes to stderr: as one changing line on a terminal, else as a log."""

    def __init__(self, is_json: bool) -> None:
        from tqdm import tqdm  # slow to import

        self.runs, self._is_json = 0, is_json
        self._bar = tqdm(leave=False, disable=None, bar_format="[{elapsed}] {desc}")
        self.close = self._bar.close

    def start(self, label: str) -> Show:
        self.runs += 1
        shown, since = "", -float("inf")

        def show(run: ScriptRun) -> None:
            nonlocal shown, since
            text = ": ".join([label, *filter(None, run.active or ())])
            if not self._bar.disable:
                self._bar.set_description_str(text)
            elif text != shown and time.monotonic() > since + _QUIET_SECONDS:
                shown, since = text, time.monotonic()
                print(f"[run {self.runs}] {text}", file=sys.stderr, flush=True)

        return show

    def say(self, text: str, is_progress: bool = False) -> None:
        """With --json, stdout has to wait for the search."""
        if is_progress or not self._is_json:
            file = sys.stderr if self._is_json else sys.stdout
            self._bar.write(text, file)
            file.flush()


def run(arguments: argparse.Namespace) -> int:
    job = _job(arguments)
    with contextlib.closing(_Output(arguments.json)) as output:
        if arguments.program:
            findings, runs = _check_file(job, arguments.timeout, output)
        else:
            with Trials() as trials:
                findings, runs = _compare(job, arguments.timeout, trials, output)
                if trials.patches and not arguments.no_search:
                    _search(job, arguments.timeout, trials, findings, output)
        stock, series = runs.get("stock", ScriptRun()), runs["series"]
        times = "once" if output.runs == 1 else f"{output.runs} times"
        lines = [*(stock.repros | series.repros).values(), f"The script ran {times}."]
        output.say("\n".join(["", *lines]))
    unfinished = series.failure or series.errors or _took_no_input(job, series)
    if any(f.series is not None and not f.series.ok for f in findings):
        status = 1
    else:
        status = 2 if unfinished or any(f.series is None for f in findings) else 0
    if arguments.json:
        data = {
            "programs": [finding.to_dict() for finding in findings],
            "failures": {side: run.failure or None for side, run in runs.items()},
            "unchecked": {side: run.errors for side, run in runs.items()},
            "repros": stock.repros | series.repros,
            "runs": output.runs,
            "status": status,
        }
        print(json.dumps(data, indent=2))
    for message in _troubles(job, stock, series):
        print(f"torch-patches: {message}", file=sys.stderr)
    return status


_Results = tuple[list[Finding], dict[str, ScriptRun]]


def _check_file(job: Job, timeout: float, output: _Output) -> _Results:
    if Settings.from_environment().enabled:
        _build_overlay()
    with _kept(job.options["program"]) as restored:
        run = run_script(job, dict(os.environ), timeout, output.start("the script"))
    if not run.reports:
        raise TorchPatchesError(_nothing_checked(job.script, run))
    if restored:
        raise TorchPatchesError(
            f"{job.script} changed {restored[0]}, which has been put back. Check a "
            "copy that the script does not write to."
        )
    run.errors.clear()  # The file is for other inputs than those models take.
    for name, report in run.reports.items():
        report.model = f"{job.options['program']} against {name}"
        output.say(str(report))
    return [Finding(name, None, r) for name, r in run.reports.items()], {"series": run}


@contextlib.contextmanager
def _kept(program: str) -> Iterator[list[str]]:
    """Puts back the file, and an ONNX model's weights, and then lists what it had to."""
    restored: list[str] = []
    with tempfile.TemporaryDirectory(prefix="torch-patches-") as folder:
        paths = filter(os.path.isfile, (program, f"{program}.data"))
        copies = {path: shutil.copy2(path, folder) for path in paths}
        try:
            yield restored
        finally:
            for path, copy in copies.items():
                if not (os.path.isfile(path) and filecmp.cmp(path, copy, False)):
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    restored.append(shutil.copy2(copy, path))


def _compare(job: Job, timeout: float, trials: Trials, output: _Output) -> _Results:
    _build_overlay()
    # Stock goes first, so that what the script saves in the end is the series'.
    stock = run_script(job, trials.environment([]), timeout, output.start("stock"))
    # Only a script that raised may get further with the series.
    if not (stock.reports or stock.errors) and (stock.hung or not stock.failure):
        raise TorchPatchesError(_nothing_checked(job.script, stock))
    findings: dict[str, Finding] = {}
    show = output.start("series")

    def tell(run: ScriptRun, names: Any) -> None:
        for name in [name for name in names if name not in findings]:
            findings[name] = Finding(
                name, stock.reports.get(name), run.reports.get(name)
            )
            output.say("\n" * (len(findings) > 1) + findings[name].table(), True)

    def show_and_tell(run: ScriptRun) -> None:
        show(run)
        tell(run, (name for name in run.reports if name not in (run.active or ())))

    series = run_script(job, dict(os.environ), timeout, show_and_tell)
    if not series.reports and not stock.reports:
        raise TorchPatchesError(_nothing_checked(job.script, series))
    tell(series, series.reports | stock.reports)
    return list(findings.values()), {"stock": stock, "series": series}


def _search(
    job: Job, timeout: float, trials: Trials, findings: list[Finding], output: _Output
) -> None:
    if not (differing := [f for f in findings if f.mended or f.broken]):
        return
    with contextlib.closing(Search(trials, job, timeout, output.start)) as search:
        search.trace(differing)
        for finding in differing:
            search.search(finding)
            heading = [f"\nFor {finding.name}:"] * (len(findings) > 1)
            output.say("\n".join([*heading, *finding.advice()]))
    if differing != findings[:1]:
        output.say(
            "\nFiles that the script saves between its exports are the search's."
        )


def _build_overlay() -> None:
    """The script would only warn, unseen, that it runs without some or all patches."""
    overlay = ensure_overlay(InstalledTorch.find(), Settings.from_environment())
    if overlay.shortfall:
        print(f"torch-patches: {overlay.shortfall}", file=sys.stderr)


def _job(arguments: argparse.Namespace) -> Job:
    steps = arguments.steps
    if steps is None:
        steps = "" if arguments.program else ",".join(DEFAULT_STEPS)
    steps = steps.replace(",", " ").split() + ["aoti"] * arguments.aoti
    check_options(steps, arguments.max_size, arguments.max_inputs)
    waive = tolerance_waiver(arguments.rtol, arguments.atol) + arguments.waive
    Waivers(waive)
    if not arguments.timeout > 0:
        raise UsageError("--timeout must be above 0.")
    for path in (arguments.script, arguments.inputs, arguments.program):
        if path is not None and not os.path.isfile(path):
            raise UsageError(f"there is no file {path}.")
    if arguments.repro:
        os.makedirs(arguments.repro, exist_ok=True)
    inputs, program, repro = (
        path and os.path.abspath(path)
        for path in (arguments.inputs, arguments.program, arguments.repro)
    )
    options = {
        "program": program,
        "steps": steps,
        "waive": waive,
        "max_size": arguments.max_size,
        "max_inputs": arguments.max_inputs,
    }
    return Job(arguments.script, arguments.arguments, options, inputs, repro)


def _nothing_checked(script: str, run: ScriptRun) -> str:
    if run.errors:
        return "\n".join(_unchecked(run))
    if run.failure:
        return f"{script} {run.failure} before it exported anything.{_output(run)}"
    return f"{script} never called torch.export.export, so there is nothing to check."


def _troubles(job: Job, stock: ScriptRun, series: ScriptRun) -> list[str]:
    script, messages = job.script, _unchecked(series)
    messages += [f"on stock torch, {m}" for m in _unchecked(stock) if m not in messages]
    if stock.failure and stock.failure != series.failure:
        messages.append(f"on stock torch, {script} {stock.failure}")
    if series.failure:
        side = "both ways" if stock.failure == series.failure else "with the series"
        output = "" if series.by_export else _output(series)
        messages.append(f"{side}, {script} {series.failure}{output}")
        if stock.reports and not stock.failure and not series.by_export:
            command = shlex.join(["python", script, *job.arguments])
            messages.append(f"to find the patch: torch-patches bisect -- {command}")
    elif not (series.reports or series.errors):
        messages.append(
            f"{script} exported nothing in its second run, so the series was not "
            "checked. Does it reuse a file from the first?"
        )
    if _took_no_input(job, series):
        messages.append(f"no model took any of the inputs in {job.inputs}.")
    return messages


def _took_no_input(job: Job, run: ScriptRun) -> bool:
    """One model may reject those that are meant for another."""
    labels = [label for report in run.reports.values() for label in report.inputs]
    given = [label for label in labels if label.startswith("inputs[")]
    return bool(job.inputs and labels and not given)


def _unchecked(run: ScriptRun) -> list[str]:
    return [f"{name} was not checked. {error}" for name, error in run.errors.items()]


def _output(run: ScriptRun) -> str:
    return run.output and f"\nIts last output:\n{textwrap.indent(run.output, '  ')}"
