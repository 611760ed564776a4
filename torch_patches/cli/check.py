"""``torch-patches check``: is a script's exported model right, and with which patches?"""

import argparse
import json
import os
import shlex
import sys
import textwrap

from torch_patches.bisect.trials import Trials
from torch_patches.checker.findings import Finding
from torch_patches.checker.formats import finding_data, finding_text
from torch_patches.checker.job import Job
from torch_patches.checker.process import ScriptRun
from torch_patches.checker.report import (
    check_options,
    DEFAULT_STEPS,
    MAX_INPUTS,
    MAX_SIZE,
)
from torch_patches.checker.runner import Runner
from torch_patches.errors import TorchPatchesError, UsageError
from torch_patches.overlay.loader import ensure_overlay
from torch_patches.stack.installed import InstalledTorch
from torch_patches.stack.settings import Settings


_EPILOG = """\
Options go before SCRIPT. The script, with its side effects, runs twice: on stock torch,
then with the series. If they differ, it runs about 9 more times for each patch found, as
far as its export. Exit status: 0 if every step is right with the series; 1 if one is
not; 2 if the script or the check fails."""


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
    add("--aoti", action="store_true", help="also compile with AOTInductor")
    add(
        "--steps",
        metavar="A,B",
        default=",".join(DEFAULT_STEPS[2:]),
        help="the steps after export and module (default: %(default)s)",
    )
    add(
        "--inputs",
        metavar="FILE",
        help="more inputs: a list, written by torch.save, of tuples of arguments, "
        "dicts of keyword arguments, or pairs of both",
    )
    add(
        "--max-size",
        metavar="N",
        type=int,
        default=MAX_SIZE,
        help="the largest size to try in a dynamic dimension (default: %(default)s)",
    )
    add(
        "--max-inputs",
        metavar="N",
        type=int,
        default=MAX_INPUTS,
        help="how many inputs to generate at most (default: %(default)s)",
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


def run(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm  # slow to import

    job = _job(arguments)
    shape = "{desc}: {bar:16} run {n}/{total} [{elapsed}{postfix}]"
    with (
        Trials() as trials,
        tqdm(total=2, leave=False, disable=None, bar_format=shape) as bar,
    ):
        runner = Runner(trials, arguments.timeout, bar)
        _build_overlay()
        # Stock goes first, so that what the script saves in the end is the series'.
        stock = runner.run(job, "stock", trials.environment([]))
        # Only a script that raised may get further with the series.
        if not (stock.reports or stock.errors) and (stock.hung or not stock.failure):
            raise TorchPatchesError(_nothing_checked(job.script, stock))
        series = runner.run(job, "series", dict(os.environ))
        if not series.reports and not stock.reports:
            raise TorchPatchesError(_nothing_checked(job.script, series))
        findings = [
            Finding(name, stock.reports.get(name), series.reports.get(name))
            for name in series.reports | stock.reports
        ]
        differing = [f for f in findings if f.mended or f.broken]
        if differing and trials.patches and not arguments.no_search:
            runner.search(job, differing)
    unfinished = (
        series.failure or series.errors or any(f.series is None for f in findings)
    )
    status = 1 if any(f.fails for f in findings) else 2 if unfinished else 0
    runs = {"stock": stock, "series": series}
    if arguments.json:
        data = {
            "programs": [finding_data(finding) for finding in findings],
            "failures": {side: run.failure or None for side, run in runs.items()},
            "unchecked": {side: run.errors for side, run in runs.items()},
            "runs": runner.count,
            "status": status,
        }
        print(json.dumps(data, indent=2))
    else:
        print(*map(finding_text, findings), sep="\n\n", end="\n\n")
        print(f"The script ran {runner.count} times.", flush=True)
    messages = _troubles(job, stock, series)
    if runner.count > len(runs):
        messages.append(
            f"the search cut {job.script} short, with other patches. "
            "If it writes files, run it again."
        )
    for message in messages:
        print(f"torch-patches: {message}", file=sys.stderr)
    return status


def _build_overlay() -> None:
    """The script would only warn, unseen, that it runs without some or all patches."""
    overlay = ensure_overlay(InstalledTorch.find(), Settings.from_environment())
    if overlay.shortfall:
        print(f"torch-patches: {overlay.shortfall}", file=sys.stderr)


def _job(arguments: argparse.Namespace) -> Job:
    steps = arguments.steps.replace(",", " ").split() + ["aoti"] * arguments.aoti
    check_options(steps, arguments.max_size, arguments.max_inputs)
    if not arguments.timeout > 0:
        raise UsageError("--timeout must be above 0.")
    for path in (arguments.script, arguments.inputs):
        if path is not None and not os.path.isfile(path):
            raise UsageError(f"there is no file {path}.")
    return Job(
        arguments.script,
        arguments.arguments,
        steps,
        arguments.max_size,
        arguments.max_inputs,
        arguments.inputs and os.path.abspath(arguments.inputs),
    )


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
        if not stock.failure and not series.by_export:
            command = shlex.join(["python", script, *job.arguments])
            messages.append(f"to find the patch: torch-patches bisect -- {command}")
    elif not (series.reports or series.errors):
        messages.append(
            f"{script} exported nothing in its second run, so the series was not "
            "checked. Does it reuse a file from the first?"
        )
    return messages


def _unchecked(run: ScriptRun) -> list[str]:
    return [f"{name} was not checked. {error}" for name, error in run.errors.items()]


def _output(run: ScriptRun) -> str:
    return run.output and f"\nIts last output:\n{textwrap.indent(run.output, '  ')}"
