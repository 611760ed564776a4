#!/usr/bin/env python3
"""Check public architectures on stock torch and with the series.

Results are kept, so the same command resumes. They count until torch, a library, the
series, the checker or the models change. Once every architecture has a result on both
sides, the table in docs/guide/architectures.md is written.

Exits with 1 if a step with the series is WRONG, or refused where stock is right, and
with 2 if an architecture could not be checked.
"""

import argparse
import contextlib
import hashlib
import json
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from architectures import ARCHITECTURES
from architectures.table import Results, summary, write_table
from maintain import REPOSITORY
from sides import environment
from torch_patches.checker.report import Report
from torch_patches.errors import suggestion


SIDES = ("stock", "series")
TOOLS = REPOSITORY / "tools"


class Side:
    def __init__(self, name: str, state: Path, limit: int) -> None:
        self.variables = environment(patched=name == "series") | {
            "HF_HUB_OFFLINE": "1",
            # Nothing is timed, and a fork cannot use compile workers.
            "AOT_INDUCTOR_COMPILE_WRAPPER_OPT_LEVEL": "O0",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }
        self.limit = limit
        models = TOOLS / "architectures"
        sources = [
            *sorted(models.glob("from_*.py")),
            models / "cached_decoders.py",
            models / "example.py",
            models / "worker.py",
            *sorted(REPOSITORY.glob("torch_patches/checker/*.py")),
        ]
        # The overlay's path is a digest of the series.
        setting = self.variables["PYTHONPATH"], installed_versions(), limit
        text = repr((setting, [source.read_bytes() for source in sources]))
        digest = hashlib.sha256(text.encode()).hexdigest()[:12]
        self.folder = state.resolve() / f"{name}-{digest}"

    def results(self) -> Results:
        return {
            file.stem: Report.from_dict(json.loads(file.read_text())["report"])
            for file in self.folder.glob("*.json")
        }

    def run(self, names: list[str]) -> None:
        known = self.results()
        if not (names := [name for name in names if name not in known]):
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        command = ["-m", "architectures.worker", str(self.folder), str(self.limit)]
        with (self.folder / "log").open("a") as log:
            subprocess.run(
                [sys.executable, *command, *names],
                cwd=TOOLS,
                env=self.variables,
                stderr=log,
            )


def installed_versions() -> dict[str, str]:
    versions = {}
    for name in dict.fromkeys(["torch", *(a.library for a in ARCHITECTURES.values())]):
        with contextlib.suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def is_harmed(series: Report, stock: Report | None) -> bool:
    right = (
        [s for s, c in stock.cells.items() if c.verdict == "right"]
        if stock is not None
        else []
    )
    return bool(series.wrong) or any(series.cells[s].verdict != "right" for s in right)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="all by default")
    parser.add_argument("--side", choices=SIDES, help="run only this side")
    parser.add_argument(
        "--limit", type=int, default=120, help="seconds of CPU for each architecture"
    )
    parser.add_argument(
        "--state",
        type=Path,
        default=REPOSITORY / "build" / "architectures",
        help="where results and logs are kept",
    )
    arguments = parser.parse_args()
    arguments.names = list(dict.fromkeys(arguments.names or ARCHITECTURES))
    versions = installed_versions()
    for name in arguments.names:
        if name not in ARCHITECTURES:
            parser.error(
                f"there is no architecture {name!r}.{suggestion(name, ARCHITECTURES)}"
            )
        if (library := ARCHITECTURES[name].library) not in versions:
            parser.error(f"{name} needs {library}, which is not installed.")
    if arguments.limit < 1:
        parser.error("--limit must be at least 1.")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    sides = {side: Side(side, arguments.state, arguments.limit) for side in SIDES}
    status = 0
    for side in [arguments.side] if arguments.side else SIDES:
        sides[side].run(arguments.names)
        results = sides[side].results()
        for name in arguments.names:
            if name in results:
                print(f"{side:<7}{name:<22}{summary(results[name])}")
            else:
                print(f"{side:<7}{name:<22}not checked: see {sides[side].folder}/log")
                status = 2
    stock, series = (sides[side].results() for side in SIDES)
    if stock.keys() == series.keys() == ARCHITECTURES.keys():
        page = REPOSITORY / "docs" / "guide" / "architectures.md"
        write_table(page, stock, series, installed_versions())
        print(f"wrote {page}")
    checked = series.keys() & arguments.names
    return status or any(is_harmed(series[name], stock.get(name)) for name in checked)


if __name__ == "__main__":
    sys.exit(main())
