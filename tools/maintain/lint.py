"""Check the series: its messages, its files, how it applies, and what it changes."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from maintain import pytorch_rules, REPOSITORY, signatures
from maintain.new_patch import PLACEHOLDER
from torch_patches.stack.installed import format_release, InstalledTorch
from torch_patches.stack.patch import Patch
from torch_patches.stack.plan import make_plan, Outcome
from torch_patches.stack.series import DATA, patch_file, with_requirements
from torch_patches.stack.settings import Settings


FAILURES = ("silent", "loud", "missing")
_UPSTREAM = re.compile(r"https://\S+|none found|never: .+")
_TRAILERS = {
    "Symptom",
    "Failure",
    "Requires",
    "Upstream",
    "Adds",
    "Uses",
    "Base",
    "Needs",
    "Signature",
}


def lint(
    patches: Sequence[Patch], chosen: Sequence[Patch], torch: InstalledTorch
) -> Iterator[str]:
    for patch in chosen:
        for problem in _patch_problems(patch, patches[: patches.index(patch)]):
            yield f"{patch.name}: {problem}"
        for problem in _module_problems(patch, patches):
            yield f"{patch.name}: {problem}"
    yield from _orphans(patches)
    yield from _topic_problems(patches)
    plan = make_plan(patches, torch, Settings())
    outcomes = [outcome for outcome in plan.outcomes if outcome.patch in chosen]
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
    endings = message.values("Upstream")
    if not endings or not all(map(_UPSTREAM.fullmatch, endings)):
        yield "needs Upstream: with a URL, `none found`, or `never: REASON`"
    if not (REPOSITORY / patch.test).is_file():
        yield f"its test {patch.test} does not exist"
    for name in patch.requires:
        if name not in names:
            yield f"requires {name}, which is not earlier in the series"
    for release in patch.backports:
        for path in patch.stale_files(release):
            yield f"its {format_release(release)} backport of {path} is stale; rebase"


def _modules(patches: Sequence[Patch]) -> set[str]:
    trailers = (p.message.values(key) for p in patches for key in ("Adds", "Uses"))
    return {path for paths in trailers for path in paths}


def _module_problems(patch: Patch, patches: Sequence[Patch]) -> Iterator[str]:
    """A patch must bring, or require, each of our modules that it imports."""
    if not set(patch.requires) <= {other.name for other in patches}:
        return
    at_hand = _modules(with_requirements(patches, [patch.name]))
    hunks = (hunk for diff in (*patch.shared, *patch.diffs) for hunk in diff.hunks)
    added = "".join(line[1:] for hunk in hunks for line in hunk.lines if line[0] == "+")
    imported = set(re.findall(r"^ *from [\w.]*?(\w+) import", added, re.M))
    imported -= {PurePath(path).stem for path in at_hand}
    for path in sorted(_modules(patches)):
        if path.endswith(".py") and PurePath(path).stem in imported:
            yield f"imports {path}; add Uses: or Requires: for it"


def _orphans(patches: Sequence[Patch]) -> Iterator[str]:
    used = {patch_file(patch.topic, patch.name) for patch in patches}
    used |= {DATA / "modules" / path for path in _modules(patches)}
    used |= {f for p in patches for f in DATA.glob(f"backports/*/{p.name}.patch")}
    used |= {REPOSITORY / patch.test for patch in patches}
    files = [
        f
        for name in ("patches", "backports", "modules")
        for f in (DATA / name).rglob("*")
    ]
    for file in sorted([*files, *REPOSITORY.glob("test/patches/*/*.py")]):
        if file.is_file() and file.suffix != ".pyc" and file not in used:
            yield f"{file.relative_to(REPOSITORY)}: belongs to no patch in the series"


def _topic_problems(patches: Sequence[Patch]) -> Iterator[str]:
    for topic in dict.fromkeys(patch.topic for patch in patches):
        if any(patch.name == topic for patch in patches):
            yield f"{topic}: is the name of a topic and of a patch"
        if not (REPOSITORY / "docs" / "topics" / f"{topic}.md").is_file():
            yield f"{topic}: the topic needs a page, docs/topics/{topic}.md"


def _fit_problems(
    outcome: Outcome, patches: Sequence[Patch], torch: InstalledTorch
) -> Iterator[str]:
    if outcome.state == "conflict":
        yield f"does not fit torch {torch.version} ({outcome.reason})"
    if outcome.state != "applied":
        return
    patch = outcome.patch
    alone = make_plan(patches, torch, Settings(only=(patch.name,)))
    for own in alone.outcomes:
        if own.patch is patch and own.state != "applied":
            yield f"does not apply with only its requirements ({own.reason})"
        # `export --release` has no torch to try other forms on.
        elif own.patch is patch and own.backport != outcome.backport:
            yield "applies in another form alone than in the series; a Requires: is missing"
    if outcome.backport != patch.variant_for(torch.release).backport:
        yield f"the form meant for torch {torch.version} does not fit; rebase"
