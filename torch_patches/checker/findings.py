"""Sets one program's reports on stock torch and with the series side by side."""

import functools
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch_patches.bisect.advice import export_line, skip_line
from torch_patches.bisect.minimize import culprits, fewest, whole
from torch_patches.checker.report import Cell, RANKS, Report
from torch_patches.stack.patch import Patch


@dataclass
class Finding:
    """A report is None if that run of the script did not get to the program."""

    name: str
    stock: Report | None
    series: Report | None
    #: The fewest patches that mend `mended`, and those to skip to undo `broken`.
    needs: list[str] = field(default_factory=list)
    skip: list[str] = field(default_factory=list)
    #: The difference did not show again when the search began.
    flaky: bool = False

    @property
    def mended(self) -> list[str]:
        return _worse_steps(self.stock, self.series)

    @property
    def broken(self) -> list[str]:
        return _worse_steps(self.series, self.stock)

    def worse_cell(self, step: str) -> Cell:
        """Of a step that differs."""
        report = self.stock if step in self.mended else self.series
        assert report is not None
        return report.cells[step]

    def own_faults(self) -> list[str]:
        """The steps that differ, less those that only repeat an earlier one's fault."""
        first: dict[str, str] = {}
        for step in self.mended + self.broken:
            detail = self.worse_cell(step).detail.removeprefix("on the example: ")
            first.setdefault(detail or step, step)
        return list(first.values())

    def floor(self) -> dict[str, int]:
        """A run of the search has its answer once a step ranks below this."""
        better = self.series if self.mended else self.stock
        if better is None or (self.mended and self.broken):
            return {}
        return {s: RANKS[better.cells[s].verdict] for s in self.mended + self.broken}

    def search(
        self,
        patches: Sequence[Patch],
        report_with: Callable[[list[str], list[str]], Report | None],
        suspects: Callable[[str], list[str]],
    ) -> None:
        """`report_with` takes patches, and the steps that are of interest."""
        answers = set()

        def mends(count: int, names: list[str]) -> bool:
            """Whether these patches and those found mend the first `count` steps."""
            names = whole(patches, names + self.needs)
            report = report_with(names, self.mended[count - 1 :] + self.broken)
            left = set(_worse_steps(report, self.series)) & set(self.mended[:count])
            answers.add(answer := report is not None and not left)
            return answer

        def breaks(names: list[str]) -> bool:
            worse = _worse_steps(report_with(names, self.broken), self.stock)
            return bool(set(worse) & set(self.broken))

        everything = [patch.name for patch in patches]
        if (self.mended and not mends(len(self.mended), everything)) or (
            self.broken and (not breaks(everything) or breaks([]))
        ):
            self.flaky = True
            return
        if self.broken:
            groups = culprits(patches, breaks, suspects(self.broken[0]))
            self.skip = [group[-1] for group in groups]
        # Steps often fail for reasons of their own, and each has its own suspects.
        for count, step in enumerate(self.mended, 1):
            if not (self.needs and mends(count, [])):
                found = fewest(patches, functools.partial(mends, count), suspects(step))
                required = whole(patches, found)
                self.needs = [n for n in self.needs if n not in required] + found
        needs, self.needs = self.needs, []
        # Any patch would do if stock's fault does not repeat.
        self.flaky = bool(needs) and all(answers) and mends(1, [])
        self.needs = [] if self.flaky else sorted(needs, key=everything.index)

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "stock": None if self.stock is None else self.stock.to_dict(),
            "series": None if self.series is None else self.series.to_dict(),
            "mended": self.mended,
            "broken": self.broken,
            "needs": self.needs,
            "skip": self.skip,
            "export_command": export_line(self.needs) if self.needs else None,
            "skip_line": skip_line(self.skip) if self.skip else None,
            "flaky": self.flaky,
        }

    def table(self) -> str:
        reports = [r for r in (self.series, self.stock) if r is not None]
        notes: dict[str, int] = {}

        def cell_text(report: Report | None, step: str) -> str:
            if report is None:
                return "not reached"
            cell = report.cells[step]
            if note := "\n    ".join(cell.explain()):
                return f"{cell.verdict} [{notes.setdefault(note, len(notes) + 1)}]"
            return cell.verdict

        rows = [("step", "stock", "series")] + [
            (step, cell_text(self.stock, step), cell_text(self.series, step))
            for step in reports[0].cells
        ]
        best = next((report for report in reports if report.inputs), reports[0])
        footnotes = [f"[{number}] {note}" for note, number in notes.items()]
        parts = (
            f"{self.name} ({best.coverage()})",
            "\n".join(f"  {step:<11}{a:<14}{b}" for step, a, b in rows),
            textwrap.indent("\n".join(footnotes + best.footer()), "  "),
            "\n".join(self._summary()),
        )
        return "\n\n".join(filter(None, parts))

    def advice(self) -> Iterator[str]:
        """What the search found."""
        if self.needs:
            yield f"  fewest patches:    {', '.join(self.needs)}"
            yield f"  to take to a fork: {export_line(self.needs)}"
        if self.skip:
            yield f"  to do without: {skip_line(self.skip)}"
        if self.flaky:
            yield "Another run of the script went otherwise, so no patch can be named."

    def _summary(self) -> Iterator[str]:
        stock, series = self.stock, self.series
        if series is None:
            return
        if series.wrong:
            yield f"WRONG with the series in: {', '.join(series.wrong)}."
            yield from (f"  likely cause: {cause}" for cause in series.causes)
        if self.mended:
            yield f"The series does better in: {', '.join(self.mended)}."
        if self.broken:
            yield f"The series does WORSE than stock torch in: {', '.join(self.broken)}."
        if stock is not None and not (self.mended or self.broken):
            if series.ok:
                yield "Right on stock torch and with the series. It needs no patch."
            elif "which cures it" in str(series):
                yield "It fails on stock torch, and with the series but for a switch."
            else:
                yield "It fails on stock torch and with the series. No patch helps."


def _worse_steps(report: Report | None, other: Report | None) -> list[str]:
    """The steps in which `report` does worse than `other`."""
    if report is None or other is None:
        return []
    return [
        step
        for step, cell in report.cells.items()
        if RANKS[cell.verdict] < RANKS[other.cells[step].verdict]
    ]
