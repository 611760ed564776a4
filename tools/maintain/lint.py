"""Check the series: its messages, its files, how it applies, and the lines it adds."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from maintain import REPOSITORY
from maintain.new_patch import PLACEHOLDER
from torch_patches.differ import make_diff
from torch_patches.installed import encode, format_release, InstalledTorch
from torch_patches.patch import Patch
from torch_patches.plan import make_plan, Outcome
from torch_patches.series import PACKAGE
from torch_patches.settings import Settings


FAILURES = ("silent", "loud", "missing")
_TRAILERS = {"Symptom", "Failure", "Test", "Requires", "Part-Of", "Bug", "Adds", "Base"}


def lint(patches: Sequence[Patch], torch: InstalledTorch) -> Iterator[str]:
    for position, patch in enumerate(patches):
        for problem in _patch_problems(patch, patches[:position]):
            yield f"{patch.name}: {problem}"
        for problem in _part_problems(patch, patches):
            yield f"{patch.name}: {problem}"
    yield from _orphans(patches)
    outcomes = make_plan(patches, torch, Settings()).outcomes
    for outcome in outcomes:
        for problem in _fit_problems(outcome, patches, torch):
            yield f"{outcome.patch.name}: {problem}"
    yield from _ruff_problems(outcomes)


def _patch_problems(patch: Patch, earlier: Sequence[Patch]) -> Iterator[str]:
    message, names = patch.message, [other.name for other in earlier]
    if patch.name in names:
        yield "is in the series twice"
    if not message.prose or PLACEHOLDER in str(message):
        yield "its message must say what was wrong and why this is the fix"
    for key in ("Symptom", "Failure", "Base"):
        if len(message.values(key)) != 1:
            yield f"needs one {key}: trailer"
    if not set(message.values("Failure")) <= set(FAILURES):
        yield f"Failure: must be one of {', '.join(FAILURES)}"
    for key in sorted({key for key, _ in message.trailers} - _TRAILERS):
        yield f"has an unknown trailer, {key}:"
    if not patch.diffs:
        yield "changes nothing"
    if not patch.tests:
        yield "needs a Test: trailer"
    for test in patch.tests:
        if not (REPOSITORY / test).is_file():
            yield f"its test {test} does not exist"
        if any(test in other.tests for other in earlier):
            yield f"its test {test} belongs to another patch"
    for name in patch.requires:
        if name not in names:
            yield f"requires {name}, which is not earlier in the series"
    for release in patch.backports:
        for path in patch.stale_files(release):
            yield f"its {format_release(release)} backport of {path} is stale; rebase"


def _part_problems(patch: Patch, patches: Sequence[Patch]) -> Iterator[str]:
    for name in patch.part_of:
        if name == patch.name or not name.isidentifier():
            yield f"Part-Of: must give one other name, not {name!r}"
    for whole in patches:
        if whole.name in patch.part_of:
            for name in sorted(set(whole.part_of) - set(patch.part_of)):
                yield f"needs Part-Of: {name} too, as {whole.name} has it"


def _orphans(patches: Sequence[Patch]) -> Iterator[str]:
    names = {f"{patch.name}.patch" for patch in patches}
    modules = {
        PACKAGE / "modules" / m for p in patches for m in p.message.values("Adds")
    }
    for folder in ("patches", "backports", "modules"):
        for file in sorted((PACKAGE / folder).rglob("*")):
            used = file in modules if folder == "modules" else file.name in names
            if file.is_file() and file.suffix != ".pyc" and not used:
                yield f"{file.relative_to(REPOSITORY)}: belongs to no patch in the series"


def _fit_problems(
    outcome: Outcome, patches: Sequence[Patch], torch: InstalledTorch
) -> Iterator[str]:
    if outcome.state == "conflict":
        yield f"does not fit torch {torch.version} ({outcome.reason})"
    if outcome.state != "applied":
        return
    patch = outcome.patch
    alone = make_plan(patches, torch, Settings(only=(patch.exact_name,)))
    for own in alone.outcomes:
        if own.patch is patch and own.state != "applied":
            yield f"does not apply with only its requirements ({own.reason})"
        # `export --release` has no torch to try other forms on.
        elif own.patch is patch and own.backport != outcome.backport:
            yield "applies in another form alone than in the series; a Requires: is missing"
    if outcome.backport != patch.variant_for(torch.release).backport:
        yield f"the form meant for torch {torch.version} does not fit; rebase"


def _ruff_problems(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """What ruff finds on the lines that patches add. PyTorch's own are not ours."""
    with tempfile.TemporaryDirectory() as folder:
        root, added = Path(folder).resolve(), {}
        for outcome in outcomes:
            for path, text in outcome.after.items():
                if text is not None and path.endswith(".py"):
                    file = root / outcome.patch.name / path
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(encode(text))
                    added[file] = _added_lines(path, outcome.before[path], text)
        # Sorting imports would mean moving PyTorch's lines, and its noqa codes differ.
        options = ["--config", str(REPOSITORY / "pyproject.toml"), "--ignore=I,RUF100"]
        command = [sys.executable, "-m", "ruff", "check", "--no-cache", *options]
        done = subprocess.run(
            [*command, "--output-format=json", "--exit-zero", root],
            capture_output=True,
            text=True,
        )
    if done.returncode:
        yield f"ruff did not run: {done.stderr.strip()}"
        return
    for finding in json.loads(done.stdout):
        file, row = Path(finding["filename"]), finding["location"]["row"]
        if row in added[file]:
            name, _, path = file.relative_to(root).as_posix().partition("/")
            yield f"{name}: {path}:{row}: {finding['code']} {finding['message']}"


def _added_lines(path: str, before: str | None, after: str) -> set[int]:
    rows = set()
    for hunk in make_diff(path, before, after).hunks:
        kept = [line for line in hunk.lines if line[0] != "-"]
        rows |= {row for row, line in enumerate(kept, hunk.new_start) if line[0] == "+"}
    return rows
