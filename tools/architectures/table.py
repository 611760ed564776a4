"""Turns the survey's reports into the tables of docs/guide/architectures.md."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from architectures import ARCHITECTURES
from architectures.causes import cause_of
from torch_patches.checker.report import Report


Results = dict[str, Report]

MARKER = "<!-- tools/survey_architectures.py writes what follows. -->\n"


def summary(report: Report) -> str:
    """The first step that is WRONG, or else refused, or else narrow."""
    for verdict in ("WRONG", "refused", "narrow"):
        for step, cell in report.cells.items():
            if cell.verdict == verdict:
                return f"{step} {verdict}: {cell.detail}"
    return "right"


def _explained(name: str, report: Report) -> str:
    head, _, detail = summary(report).partition(": ")
    return f"`{head}`. {cause_of(name, detail) or f'`{detail}`'}"


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> Iterator[str]:
    header = list(header)
    yield f"| {' | '.join(header)} |"
    yield "|---" * len(header) + "|"
    for row in rows:
        cells = (cell.replace("|", "\\|") for cell in row)
        yield f"| {' | '.join(cells)} |"


def _by_kind(names: list[str]) -> Iterator[str]:
    groups: dict[tuple[str, str], list[str]] = {}
    for name in names:
        architecture = ARCHITECTURES[name]
        key = architecture.library, architecture.kind
        groups.setdefault(key, []).append(f"`{name}`")
    rows = ((*key, ", ".join(members)) for key, members in groups.items())
    return _table(("Library", "Kind", "Architectures"), rows)


def _with_causes(names: list[str], title: str, results: Results) -> Iterator[str]:
    rows = (
        (
            f"`{n}`",
            ARCHITECTURES[n].library,
            ARCHITECTURES[n].kind,
            _explained(n, results[n]),
        )
        for n in names
    )
    return _table(("Architecture", "Library", "Kind", title), rows)


def render(stock: Results, series: Results, versions: dict[str, str]) -> str:
    names = [name for name in ARCHITECTURES if name in stock and name in series]

    def where(on_stock: bool, with_series: bool) -> list[str]:
        return [
            n for n in names if (stock[n].ok, series[n].ok) == (on_stock, with_series)
        ]

    both, gained = where(True, True), where(False, True)
    lost, neither = where(True, False), where(False, False)
    wrong = [sum(bool(side[n].wrong) for n in names) for side in (stock, series)]
    lines = [
        f"Of {len(names)} architectures, {len(both) + len(lost)} work on stock and "
        f"{len(both) + len(gained)} with the series.",
        f"`check` finds a wrong result in {wrong[0]} on stock, and in {wrong[1]} with the series.",
        f"Measured on CPU with {', '.join(' '.join(pair) for pair in versions.items())}.",
    ]
    for title, members, table in (
        ("Works on both", both, _by_kind(both)),
        ("Works only with the series", gained, _with_causes(gained, "On stock", stock)),
        ("Works only on stock", lost, _with_causes(lost, "With the series", series)),
        ("Works on neither", neither, _with_causes(neither, "With the series", series)),
    ):
        if members:
            lines += ["", f"### {title} ({len(members)})", "", *table]
    return "\n".join(lines) + "\n"


def write_table(
    page: Path, stock: Results, series: Results, versions: dict[str, str]
) -> None:
    prose, _ = page.read_text(encoding="utf-8").split(MARKER)
    page.write_text(
        f"{prose}{MARKER}\n{render(stock, series, versions)}", encoding="utf-8"
    )
