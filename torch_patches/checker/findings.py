"""Sets one program's reports on stock torch and with the series side by side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from torch_patches.bisect.minimize import culprits, fewest
from torch_patches.checker.report import Report
from torch_patches.stack.patch import Patch


# A step is skipped when export refuses. An error is better than a wrong number.
_RANKS = {"WRONG": 0, "refused": 1, "skipped": 1, "narrow": 2, "right": 3}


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
        return worse_steps(self.stock, self.series)

    @property
    def broken(self) -> list[str]:
        return worse_steps(self.series, self.stock)

    @property
    def fails(self) -> bool:
        return self.series is not None and not self.series.ok

    def search(
        self,
        patches: Sequence[Patch],
        report_with: Callable[[list[str]], Report | None],
    ) -> None:
        def mends(names: list[str]) -> bool:
            report = report_with(names)
            left = set(worse_steps(report, self.series)) & set(self.mended)
            return report is not None and not left

        def breaks(names: list[str]) -> bool:
            worse = worse_steps(report_with(names), self.stock)
            return bool(set(worse) & set(self.broken))

        everything = [patch.name for patch in patches]
        if (self.mended and not mends(everything)) or (
            self.broken and (not breaks(everything) or breaks([]))
        ):
            self.flaky = True
            return
        if self.mended:
            self.needs = fewest(patches, mends)
            # A search ends there too if stock's fault does not repeat.
            if self.needs == everything[:1] and mends([]):
                self.needs, self.flaky = [], True
        if self.broken:
            self.skip = [group[-1] for group in culprits(patches, breaks)]


def worse_steps(report: Report | None, other: Report | None) -> list[str]:
    """The steps in which `report` does worse than `other`."""
    if report is None or other is None:
        return []
    return [
        step
        for step, cell in report.cells.items()
        if _RANKS[cell.verdict] < _RANKS[other.cells[step].verdict]
    ]
