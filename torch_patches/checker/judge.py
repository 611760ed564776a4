"""Gives a step its verdict."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch_patches.checker.calls import Trial
from torch_patches.checker.compare import gap
from torch_patches.checker.observe import Run
from torch_patches.checker.reference import Place, places, Reference
from torch_patches.checker.report import Cell, first_line
from torch_patches.checker.steps import Crash, Subject
from torch_patches.checker.waivers import Waivers


# Guards raise no exception type of their own.
_GUARD = re.compile(
    "Guard failed|Expected input at|Runtime assertion failed|Invalid value range for"
    "|dim value|Got invalid dimensions"
)
# How many times the effect of a nudge an error may be, and still count as rounding.
_NOISE_MARGIN = 4
# The same for another seed, whose effect varies far more.
_CHANCE_MARGIN = 10


@dataclass
class Fault:
    trial: Trial
    place: Place
    text: str
    #: The rtol and atol that were exceeded, if both sides have a value there.
    tolerances: tuple[float, float] | None = None
    about_memory: bool = False

    def __str__(self) -> str:
        index, path = self.place
        after = "" if path.startswith("output") else "afterwards, "
        return f"{self.trial.where(index)}: {after}{path} {self.text}"


@dataclass
class Judge:
    """Judges one step. `out_of_range` has the trials that ``module()`` turned down."""

    reference: Reference
    step: str = ""
    waivers: Waivers = field(default_factory=lambda: Waivers([]))
    out_of_range: set[str] = field(default_factory=set)
    cell: Cell = field(default_factory=lambda: Cell("right"))
    #: What the verdict rests on: the trial, and any wrong result in it.
    trial: Trial | None = None
    fault: Fault | None = None
    #: The paths that agreed in some trial, and the faults that only unbounded noise
    #: excused, as where rounding changes a shape.
    agreed: set[str] = field(default_factory=set)
    unproven: list[Fault] = field(default_factory=list)

    def judge(self, subject: Subject, trials: list[tuple[Trial, Run]]) -> None:
        """A wrong result outweighs an error, and that a guard."""
        cell, turned_down = self.cell, None
        for trial, expected in trials:
            run = subject.run(trial, expected)
            if fault := self.first_fault(trial, run, expected):
                return self.find(fault)
            cell.compared += len(run.calls)
            # A caller can catch an error, but not the end of its process.
            is_crash = isinstance(run.error, Crash)
            if run.error is None or (trial.optional and not is_crash):
                continue
            error = first_line(run.error)
            is_guard = _GUARD.search(error) or trial.is_among(self.out_of_range)
            if is_guard and not (trial.given or is_crash):
                turned_down = turned_down or trial
                if not trial.is_among(cell.declined):
                    cell.declined[trial.label] = error
            elif cell.verdict == "right" and not trial.doubtful:
                self.trial, cell.verdict = trial, "refused"
                cell.detail = f"{trial.where(len(run.calls))}: {error}"
        for fault in self.unproven:
            if fault.place[1] not in self.agreed:
                return self.find(fault)
        if cell.verdict == "right" and turned_down:
            self.trial, cell.verdict = turned_down, "narrow"
            (label, error), *others = cell.declined.items()
            more = f" and {len(others)} more" if others else ""
            cell.detail = f"turns down {label}{more}, which the model takes: {error}"

    def find(self, fault: Fault) -> None:
        self.trial, self.fault = fault.trial, fault
        self.cell.verdict, self.cell.detail = "WRONG", str(fault)

    def first_fault(self, trial: Trial, run: Run, expected: Run) -> Fault | None:
        for fault in self._faults(trial, run, expected):
            waiver = self.waivers.find(self.step, fault.place[1])
            if not waiver or waiver.has_tolerance:
                return fault
            self.cell.waived.setdefault(waiver.text, str(fault))
        return None

    def _faults(self, trial: Trial, run: Run, expected: Run) -> Iterator[Fault]:
        def among(paths: set[str], index: int, text: str) -> Iterator[Fault]:
            for path in sorted(paths):
                yield Fault(trial, (index, path), text, about_memory="unlike" in text)

        calls = list(enumerate(zip(run.calls, expected.calls)))
        for index, (seen, wanted) in calls:
            yield from among({*wanted.outputs} - {*seen.outputs}, index, "is missing")
            extra = {*seen.outputs} - {*wanted.outputs}
            yield from among(extra, index, "is there, which eager does not give")
        values = places(run)
        for place, value in places(expected).items():
            if place not in values:
                continue
            precision = self.reference.precision
            found = gap(values[place], value, precision)
            waiver = self.waivers.find(self.step, place[1])
            if waiver and waiver.has_tolerance:
                usual = found
                found = gap(values[place], value, precision, waiver.rtol, waiver.atol)
                if usual and not found:
                    excused = Fault(trial, place, usual.text)
                    self.cell.waived.setdefault(waiver.text, str(excused))
            elif found and self._is_noise(trial, run, expected, place, found.norm):
                if not waiver and self._is_unbounded(trial, expected, place):
                    self.unproven.append(
                        Fault(trial, place, found.text, found.tolerances)
                    )
                    continue
                found = None
            if found:
                yield Fault(trial, place, found.text, found.tolerances)
            elif not torch.is_tensor(value) or value.numel():
                self.agreed.add(place[1])
        for index, (seen, wanted) in calls:
            shared = seen.aliases - wanted.aliases
            yield from among(
                shared, index, "shares memory with an input, unlike eager's"
            )
            lost = seen.overwritten - wanted.overwritten
            yield from among(
                lost, index, "is overwritten by a later call, unlike eager's"
            )

    def _is_unbounded(self, trial: Trial, expected: Run, place: Place) -> bool:
        noise = {} if expected.draws else self.reference.noise(trial, expected)
        return noise.get(place) == math.inf

    def _is_noise(
        self, trial: Trial, run: Run, expected: Run, place: Place, error: float
    ) -> bool:
        if not self.reference.repeatable:
            return False
        # These steps do not promise the eager model's random numbers for a seed.
        draws_otherwise = run.draws and self.step in ("decompose", "aoti")
        if expected.draws and (draws_otherwise or self.step == "onnx"):
            chance = self.reference.chance(trial, expected).get(place, 0)
            if error <= _CHANCE_MARGIN * chance:
                return True
        noise = self.reference.noise(trial, expected).get(place, 0)
        return error <= _NOISE_MARGIN * noise
