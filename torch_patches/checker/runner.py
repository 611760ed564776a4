"""Runs a script on stock torch, with the series, and with parts of it."""

import functools
from dataclasses import replace
from typing import Any

from torch_patches.bisect.trials import Trials
from torch_patches.checker.findings import Finding
from torch_patches.checker.job import Job
from torch_patches.checker.process import run_script, ScriptRun
from torch_patches.checker.report import (
    Report,
)


class Runner:
    """Runs the script with chosen patches, and counts the runs on a progress bar."""

    def __init__(self, trials: Trials, timeout: float, bar: Any) -> None:
        self.trials, self.timeout, self.bar = trials, timeout, bar
        self.count = 0
        self._searched: dict[tuple[str, ...], ScriptRun] = {}

    def run(self, job: Job, label: str, variables: dict[str, str]) -> ScriptRun:
        self.count += 1
        self.bar.total = max(self.bar.total, self.count)
        self.bar.set_description_str(label)
        result = run_script(job, variables, self.timeout, self.bar.set_postfix_str)
        self.bar.update()
        return result

    def search(self, job: Job, findings: list[Finding]) -> None:
        """One run serves all programs, and takes only the steps that differ."""
        steps = {step for f in findings for step in f.mended + f.broken}
        job = replace(job, steps=sorted(steps), only=[f.name for f in findings])
        self.bar.total += len(self.trials.patches).bit_length() + 2
        for finding in findings:
            report_with = functools.partial(self._report, job, finding.name)
            finding.search(self.trials.patches, report_with)

    def _report(self, job: Job, program: str, names: list[str]) -> Report | None:
        if tuple(names) not in self._searched:
            label = f"search, {len(names)} of {len(self.trials.patches)} patches"
            variables = self.trials.environment(names)
            self._searched[tuple(names)] = self.run(job, label, variables)
        return self._searched[tuple(names)].reports.get(program)
