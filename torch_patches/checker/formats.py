"""What ``torch-patches check`` prints, as text and as JSON."""

import textwrap
from collections.abc import Iterator
from typing import Any

from torch_patches.bisect.advice import export_line, skip_line
from torch_patches.checker.findings import Finding
from torch_patches.checker.report import Report


def finding_data(finding: Finding) -> dict[str, Any]:
    return {
        "name": finding.name,
        "stock": None if finding.stock is None else finding.stock.to_dict(),
        "series": None if finding.series is None else finding.series.to_dict(),
        "mended": finding.mended,
        "broken": finding.broken,
        "needs": finding.needs,
        "skip": finding.skip,
        "export_command": export_line(finding.needs) if finding.needs else None,
        "skip_line": skip_line(finding.skip) if finding.skip else None,
        "flaky": finding.flaky,
    }


def finding_text(finding: Finding) -> str:
    reports = [r for r in (finding.series, finding.stock) if r is not None]
    notes: dict[str, int] = {}

    def cell_text(report: Report | None, step: str) -> str:
        if report is None:
            return "not reached"
        cell = report.cells[step]
        if note := cell.explain():
            return f"{cell.verdict} [{notes.setdefault(note, len(notes) + 1)}]"
        return cell.verdict

    rows = [("step", "stock", "series")] + [
        (step, cell_text(finding.stock, step), cell_text(finding.series, step))
        for step in reports[0].cells
    ]
    best = max(reports, key=lambda report: len(report.inputs))
    table = "\n".join(f"  {step:<11}{a:<14}{b}" for step, a, b in rows)
    footnotes = [f"[{number}] {note}" for note, number in notes.items()]
    parts = (
        f"{finding.name} ({best.coverage()})",
        table,
        textwrap.indent("\n".join(footnotes + best.warnings()), "  "),
        "\n".join(_advice(finding)),
    )
    return "\n\n".join(filter(None, parts))


def _advice(finding: Finding) -> Iterator[str]:
    stock, series = finding.stock, finding.series
    if finding.mended:
        yield f"The series does better in: {', '.join(finding.mended)}."
    if finding.needs:
        yield f"  fewest patches:    {', '.join(finding.needs)}"
        yield f"  to take to a fork: {export_line(finding.needs)}"
    if finding.broken:
        yield f"The series does WORSE than stock torch in: {', '.join(finding.broken)}."
    if finding.skip:
        yield f"  to do without: {skip_line(finding.skip)}"
    if finding.flaky:
        yield "Another run of the script went otherwise, so no patch can be named."
    if series is None:
        return
    if wrong := [step for step in series.wrong if step not in finding.broken]:
        both = "with the series" if stock is None else "on stock and with the series"
        yield f"WRONG {both} in: {', '.join(wrong)}."
        yield from (f"  likely cause: {cause}" for cause in series.causes)
    elif stock is not None and not (finding.mended or finding.broken):
        if series.ok:
            yield "Right on stock torch and with the series. It needs no patch."
        else:
            yield "It fails on stock torch and with the series. No patch helps."
