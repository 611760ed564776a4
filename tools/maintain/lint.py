"""Check the series: its messages, its files, how it applies, and what it changes."""

from collections.abc import Iterator, Sequence

from maintain import pytorch_rules, REPOSITORY, signatures
from maintain.new_patch import PLACEHOLDER
from torch_patches.installed import format_release, InstalledTorch
from torch_patches.patch import Patch
from torch_patches.plan import make_plan, Outcome
from torch_patches.series import PACKAGE
from torch_patches.settings import Settings


FAILURES = ("silent", "loud", "missing")
_TRAILERS = {
    "Symptom",
    "Failure",
    "Test",
    "Requires",
    "Part-Of",
    "Bug",
    "Adds",
    "Base",
    "Needs",
    "Signature",
}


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
    yield from pytorch_rules.problems(outcomes)
    for change in signatures.changes(outcomes, torch):
        if change.reason:
            print(f"{change}: {change.reason}")
        else:
            yield f"{change}; undo that, or add Signature: {change.function} REASON"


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
