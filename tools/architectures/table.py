"""Turns the survey's reports into the table of docs/guide/architectures.md."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from architectures import ARCHITECTURES
from architectures.causes import Cause, cause_of
from torch_patches.checker.report import Report


Results = dict[str, Report]

MARKER = "<!-- tools/survey_architectures.py writes what follows. -->\n"


def summary(report: Report, compiled: bool | None = None) -> str:
    """The first step that is WRONG, or else refused, or else narrow.

    `compiled` picks the step aoti alone, or all others.
    """
    cells = [c for c in report.cells.items() if compiled in (None, c[0] == "aoti")]
    for verdict in ("WRONG", "refused", "narrow", "skipped"):
        for step, cell in cells:
            if cell.verdict == verdict:
                return f"{step} {verdict}: {cell.detail}"
    return "right" if cells else "aoti skipped: "


def _outcome(name: str, report: Report, compiled: bool) -> tuple[str, Cause | None]:
    """The text of a cell, and its cause if it is not a plain "works"."""
    head, _, detail = summary(report, compiled).partition(": ")
    if head == "right":
        return "works", None
    if head.endswith("skipped"):
        return "", None
    cause = cause_of(name, detail) or Cause((name,), "", f"`{detail[:200]}`")
    if cause.is_branch and head.endswith("narrow"):
        return "works†", cause
    return head.removeprefix("aoti ").removeprefix("module "), cause


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> Iterator[str]:
    header = list(header)
    yield f"| {' | '.join(header)} |"
    yield "|---" * len(header) + "|"
    for row in rows:
        cells = (cell.replace("|", "\\|") for cell in row)
        yield f"| {' | '.join(cells)} |"


def render(stock: Results, series: Results, versions: dict[str, str]) -> str:
    names = [name for name in ARCHITECTURES if name in stock and name in series]
    columns = (stock, False), (series, False), (series, True)
    outcomes = {n: [_outcome(n, side[n], c) for side, c in columns] for n in names}
    # Architectures that fare alike share a row.
    rows: dict[tuple[str, ...], list[str]] = {}
    causes: dict[str, list[str]] = {}
    for name in names:
        architecture = ARCHITECTURES[name]
        label = f"`{name}`{'*' * architecture.branches}"
        cells = (text for text, _ in outcomes[name])
        key = f"{architecture.library}, {architecture.kind}", *cells
        rows.setdefault(key, []).append(label)
        for text in {cause.text for _, cause in outcomes[name][1:] if cause}:
            causes.setdefault(text, []).append(f"`{name}`")
    working = [
        sum(outcomes[name][column][0].startswith("works") for name in names)
        for column in range(3)
    ]
    wrong = [sum(bool(side[n].wrong) for n in names) for side in (stock, series)]
    lines = [
        "Of {} architectures, {} work on stock and {} with the series. With the series, {} "
        "work in AOTInductor.".format(len(names), *working),
        f"`check` finds a wrong result in {wrong[0]} on stock, and in {wrong[1]} with the series.",
        f"Measured on CPU with {', '.join(' '.join(pair) for pair in versions.items())}.",
        "",
        *_table(
            ("Kind", "Architectures", "Stock", "Series", "AOTInductor"),
            ((key[0], ", ".join(members), *key[1:]) for key, members in rows.items()),
        ),
        "",
        "### What stands in the way, with the series",
        "",
        *_table(
            ("Architectures", "Cause"),
            ((", ".join(members), text) for text, members in causes.items()),
        ),
    ]
    return "\n".join(lines) + "\n"


def write_table(
    page: Path, stock: Results, series: Results, versions: dict[str, str]
) -> None:
    prose, _ = page.read_text(encoding="utf-8").split(MARKER)
    page.write_text(
        f"{prose}{MARKER}\n{render(stock, series, versions)}", encoding="utf-8"
    )
