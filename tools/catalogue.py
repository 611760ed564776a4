#!/usr/bin/env python3
"""Write docs/patches.md from the patches' trailers and their recorded proofs."""

import argparse
import sys

from maintain import REPOSITORY
from maintain.records import recorded
from torch_patches.installed import format_release, parse_release
from torch_patches.patch import Patch
from torch_patches.proof.verdicts import FIXES, NOT_NEEDED
from torch_patches.series import load_own_series


CATALOGUE = REPOSITORY / "docs" / "patches.md"
HEADER = """\
# Patches

<!-- Written by tools/catalogue.py. Edit the patches' trailers instead. -->

`torch-patches show NAME` prints a patch with its reason. A *silent* failure is a
wrong result, a *loud* one is an error, and *missing* is a feature or a speed-up.
A release counts as affected where the patch's test fails without it and passes with
it, on CPU, as recorded by `tools/prove.py --record`.

| Patch | Symptom on stock torch | Failure | Releases affected | Upstream |
|---|---|---|---|---|
"""


def releases(patch: Patch) -> str:
    verdicts = {parse_release(r): v for r, v in recorded(patch.name).items()}
    spans: list[list[tuple[int, int]]] = []
    for major, minor in sorted(r for r, v in verdicts.items() if v == FIXES):
        if spans and spans[-1][-1] == (major, minor - 1):
            spans[-1].append((major, minor))
        else:
            spans.append([(major, minor)])
    parts = [" to ".join(map(format_release, sorted({s[0], s[-1]}))) for s in spans]
    parts += [
        f"{format_release(release)}: {verdict}"
        for release, verdict in sorted(verdicts.items())
        if verdict not in (FIXES, NOT_NEEDED)
    ]
    return ", ".join(parts) or "none recorded"


def row(patch: Patch) -> str:
    values = patch.message.values
    cells = (
        f"[`{patch.name}`](../torch_patches/patches/{patch.name}.patch)",
        " ".join(values("Symptom")).replace("|", "\\|").replace("<", "&lt;"),
        " ".join(values("Failure")),
        releases(patch),
        ", ".join(f"[{url.rpartition('/')[2]}]({url})" for url in values("Bug")),
    )
    return f"| {' | '.join(cells)} |\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--check", action="store_true", help="only fail if it is out of date"
    )
    check = parser.parse_args().check
    text = HEADER + "".join(map(row, load_own_series()))
    if not check:
        CATALOGUE.write_text(text, encoding="utf-8")
    elif not CATALOGUE.exists() or CATALOGUE.read_text(encoding="utf-8") != text:
        sys.exit("docs/patches.md is out of date. Run tools/catalogue.py.")


if __name__ == "__main__":
    main()
