"""Finds the patches behind a difference between stock torch and the series."""

import os
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from torch_patches.bisect.minimize import TRIED_ALONE
from torch_patches.bisect.trials import Trials
from torch_patches.checker.findings import Finding
from torch_patches.checker.process import Job, run_script, Script, ScriptRun
from torch_patches.checker.report import Report
from torch_patches.diff.compare import find_edits
from torch_patches.diff.text import encode
from torch_patches.diff.unified import split_lines
from torch_patches.overlay.cache_salt import cache_salt
from torch_patches.overlay.shadow import COMPILED_FOLDERS, write_shadow
from torch_patches.stack.patch import Patch
from torch_patches.stack.plan import Outcome, Texts


# How many characters of an error a patch's symptom has to quote to be about it.
_TELLING_QUOTE = 20


class Search:
    """`start` is told of each run by a label, and returns what shows its progress."""

    def __init__(self, trials: Trials, job: Job, timeout: float, start: Any) -> None:
        self._trials, self._timeout, self._start = trials, timeout, start
        options = job.options | {"explain": False}
        self._job = replace(job, options=options, repro=None)
        self._traced = ScriptRun()
        self._forks = _Forks(trials)
        self.close = self._forks.close

    def trace(self, findings: list[Finding]) -> None:
        """One run with the series tells whose lines the steps that differ go through."""
        job = self._narrowed(findings, [s for f in findings for s in f.own_faults()])
        job.trace = _blame(self._trials.outcomes)
        if not any(finding.broken for finding in findings):
            job.options["max_inputs"] = 0  # Other inputs run the same lines.
        show = self._start("search, for the patches that run")
        self._traced = run_script(job, dict(os.environ), self._timeout, show)

    def search(self, finding: Finding) -> None:
        patches = self._trials.patches
        reports: dict[tuple[str, ...], Report | None] = {}
        if finding.name in self._traced.lines_run:
            everything = tuple(patch.name for patch in patches)
            reports[everything] = self._traced.reports.get(finding.name)

        def report_with(names: list[str], steps: list[str]) -> Report | None:
            if tuple(names) not in reports:
                job = replace(self._narrowed([finding], steps), floor=finding.floor())
                show = self._start(f"search, {len(names)} of {len(patches)} patches")
                run = self._forks.run(job, names, self._timeout, show)
                reports[tuple(names)] = run.reports.get(finding.name)
            return reports[tuple(names)]

        def suspects(step: str) -> list[str]:
            names = self._suspects(finding, step)
            self._forks.expect(names[:TRIED_ALONE])
            return names

        finding.search(patches, report_with, suspects)

    def _narrowed(self, findings: list[Finding], steps: list[str]) -> Job:
        options = self._job.options | {"steps": steps}
        return replace(self._job, options=options, only=[f.name for f in findings])

    def _suspects(self, finding: Finding, step: str) -> list[str]:
        """The patches whose lines ran, the likeliest first."""
        lines_run = self._traced.lines_run.get(finding.name, {})
        cell = finding.worse_cell(step)
        # Unless it raises, module() only shows what export made.
        is_exports = step == "module" and cell.verdict != "refused"
        counts = lines_run.get("export" if is_exports else step, {})
        error = cell.detail.rpartition("Error: ")[2] * (cell.verdict == "refused")

        def likelihood(patch: Patch) -> tuple[int, ...]:
            symptom, failure = (
                "".join(patch.message.values(key)) for key in ("Symptom", "Failure")
            )
            quoted = SequenceMatcher(None, error, symptom, False).find_longest_match()
            is_of_kind = (failure == "silent") == (cell.verdict == "WRONG")
            # Lines that any model runs say less than those that only this one does.
            special, lines = counts.get(patch.name, (0, 0))
            return (
                quoted.size if quoted.size >= _TELLING_QUOTE else 0,
                bool(special) and (is_of_kind or step in finding.broken),
                special,
                lines,
                sum(other.get(patch.name, (0, 0))[0] for other in lines_run.values()),
            )

        ran = {name for other in lines_run.values() for name in other}
        patches = [patch for patch in self._trials.patches if patch.name in ran]
        return [patch.name for patch in sorted(patches, key=likelihood, reverse=True)]


class _Forks:
    """Runs the script on a tree of torch whose files are rewritten for each choice.

    One process imports torch up to the first file that a choice changes. Each run is
    a fork of it, so it is as if it had imported the rewritten tree from the start.
    """

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._folder = tempfile.TemporaryDirectory(prefix="torch-patches-search-")
        self._script: Script | None = None
        self._written: Texts = {}
        self._expected: set[str] = set()
        # Where a patch may write, the tree needs real folders and not links to torch's.
        files = {
            path: trials.torch.read(path)
            for outcome in trials.outcomes
            for path, before in outcome.before.items()
            if before is None or path.startswith(COMPILED_FOLDERS)
        }
        write_shadow(Path(self._folder.name), trials.torch, files)

    def expect(self, names: list[str]) -> None:
        """Saves starting anew when their turn comes."""
        self._expected.update(self._trials.files(names))

    def run(self, job: Job, names: list[str], timeout: float, show: Any) -> ScriptRun:
        read_stock, files = self._trials.torch.read, self._trials.files(names)
        files |= cache_salt(files, read_stock)
        for path in self._written.keys() | files.keys():
            self._write(path, files[path] if path in files else read_stock(path))
        modules = _modules(self._written)
        if (
            not (self._script and self._script.is_alive)
            or modules & self._script.imported
        ):
            if self._script:
                self._script.close()
            places = [self._folder.name, *filter(None, [os.environ.get("PYTHONPATH")])]
            variables = {"TORCH_PATCHES": "0", "PYTHONPATH": os.pathsep.join(places)}
            first = replace(job, pause=sorted(modules | _modules(self._expected)))
            self._script = Script(first, os.environ | variables)
        return self._script.run_again(job, timeout, show)

    def close(self) -> None:
        if self._script:
            self._script.close()
        self._folder.cleanup()

    def _write(self, path: str, text: str | None) -> None:
        if path in self._written and self._written[path] == text:
            return
        self._written[path], file = text, Path(self._folder.name, path)
        tag = sys.implementation.cache_tag
        for stale in file, *file.parent.glob(f"__pycache__/{file.stem}.{tag}*"):
            stale.unlink(missing_ok=True)
        if text is not None:
            # Mode "x" cannot write through a link.
            with open(file, "xb") as new:
                new.write(encode(text))


def _modules(paths: Iterable[str]) -> set[str]:
    stems = (path.removesuffix(".py").removesuffix("/__init__") for path in paths)
    return {stem.replace("/", ".") for stem in stems}


def _blame(outcomes: list[Outcome]) -> dict[str, dict[str, str]]:
    """For each patched Python file, the patch that last changed each line."""
    owners: dict[str, list[str]] = {}
    for outcome in outcomes:
        for path, after in outcome.after.items():
            if not (path.endswith(".py") and after):
                continue
            old, name = split_lines(outcome.before[path] or ""), outcome.patch.name
            lines = owners.setdefault(path, [""] * len(old))
            for edit in reversed(find_edits(old, split_lines(after))):
                lines[edit.old.start : edit.old.stop] = [name] * len(edit.new)
                if not edit.new and edit.old.start:  # The line above stands for a cut.
                    lines[edit.old.start - 1] = name
    return {
        path: {str(number): name for number, name in enumerate(lines, 1) if name}
        for path, lines in owners.items()
    }
