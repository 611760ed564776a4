#!/usr/bin/env python3
"""Write docs/patches.md from the patches' trailers and their recorded proofs."""

import argparse
import sys

from maintain import REPOSITORY
from maintain.records import stock_error, verdicts
from torch_patches.prove.verdicts import FIXES, NOT_NEEDED
from torch_patches.stack.installed import format_release, parse_release
from torch_patches.stack.patch import Patch
from torch_patches.stack.series import load_own_series


CATALOGUE = REPOSITORY / "docs" / "patches.md"
HEADER = """\
# Patches

<!-- Written by tools/catalogue.py. Edit the patches' trailers instead. -->

`torch-patches show NAME` prints a patch with its reason. A *silent* failure is a wrong
result, a *loud* one is an error, and *missing* is a feature or a speed-up. The error that is
quoted is the first that stock torch raises in the patch's test. A release counts as affected where
that test fails without the patch and passes with it, on CPU.
"""
TOPIC = """
## [{topic}](topics/{topic}.md)

| Patch | On stock torch | Failure | Releases affected | Upstream |
|---|---|---|---|---|
"""


def releases(patch: Patch) -> str:
    recorded = {parse_release(r): v for r, v in verdicts(patch.name).items()}
    spans: list[list[tuple[int, int]]] = []
    for major, minor in sorted(r for r, v in recorded.items() if v == FIXES):
        if spans and spans[-1][-1] == (major, minor - 1):
            spans[-1].append((major, minor))
        else:
            spans.append([(major, minor)])
    parts = [" to ".join(map(format_release, sorted({s[0], s[-1]}))) for s in spans]
    parts += [
        f"{format_release(release)}: {verdict}"
        for release, verdict in sorted(recorded.items())
        if verdict not in (FIXES, NOT_NEEDED)
    ]
    return ", ".join(parts) or "none recorded"


def upstream(patch: Patch) -> str:
    return ", ".join(
        f"[{ending.rpartition('/')[2]}]({ending})"
        if ending.startswith("https://")
        else ending.partition(":")[0]
        for ending in patch.message.values("Upstream")
    )


def row(patch: Patch) -> str:
    values = patch.message.values
    symptom = " ".join(values("Symptom")).replace("<", "&lt;")
    if values("Failure") == ["loud"] and (error := stock_error(patch.name)):
        symptom += f"<br>`{error.replace('`', chr(39))}`"
    file = f"../torch_patches/data/patches/{patch.topic}/{patch.name}.patch"
    cells = (
        f"[`{patch.name}`]({file})",
        symptom.replace("|", "\\|"),
        " ".join(values("Failure")),
        releases(patch),
        upstream(patch),
    )
    return f"| {' | '.join(cells)} |\n"


def catalogue(patches: list[Patch]) -> str:
    return HEADER + "".join(
        TOPIC.format(topic=topic) + "".join(row(p) for p in patches if p.topic == topic)
        for topic in dict.fromkeys(patch.topic for patch in patches)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--check", action="store_true", help="only fail if it is out of date"
    )
    check = parser.parse_args().check
    text = catalogue(load_own_series())
    if not check:
        CATALOGUE.write_text(text, encoding="utf-8")
    elif not CATALOGUE.exists() or CATALOGUE.read_text(encoding="utf-8") != text:
        sys.exit("docs/patches.md is out of date. Run tools/catalogue.py.")


if __name__ == "__main__":
    main()
