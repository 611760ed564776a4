"""Decide what becomes of each patch on a torch, and compute the patched texts."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Literal, Protocol

from torch_patches.diff.matching import (
    apply_diff,
    apply_diffs,
    Mismatch,
    Read,
    undo_diffs,
)
from torch_patches.diff.merge import merge_texts, with_stock_context
from torch_patches.diff.unified import FileDiff
from torch_patches.errors import TorchPatchesError
from torch_patches.stack.installed import Release
from torch_patches.stack.names import select
from torch_patches.stack.patch import Patch, Variant
from torch_patches.stack.series import with_requirements
from torch_patches.stack.settings import Settings


State = Literal["applied", "upstream", "skipped", "conflict"]
Texts = dict[str, str | None]  # None: no such file
_NAMES_IN_A_WARNING = 8


class Source(Protocol):
    """The files of some torch: installed, in a wheel, or in a commit."""

    @property
    def release(self) -> Release: ...

    def read(self, path: str) -> str | None: ...


@dataclass(frozen=True)
class Outcome:
    patch: Patch
    state: State
    reason: str = ""
    backport: Release | None = None
    before: Texts = field(default_factory=dict)
    after: Texts = field(default_factory=dict)
    mismatch: Mismatch | None = None
    left_out: bool = False  # wanted, but it or a requirement does not fit


@dataclass(frozen=True)
class Plan:
    outcomes: list[Outcome]
    files: Texts
    inputs: list[str]  # the stock files that the result depends on

    def require_no_conflict(self, version: str) -> None:
        conflicts = [o for o in self.outcomes if o.state == "conflict"]
        if conflicts:
            reasons = "".join(f"\n  {o.patch.name}: {o.reason}" for o in conflicts)
            raise TorchPatchesError(
                f"these patches do not fit torch {version}; name them in "
                f"TORCH_PATCHES_SKIP to do without:{reasons}"
            )

    def shortfall(self, version: str) -> str:
        names = [outcome.patch.name for outcome in self.outcomes if outcome.left_out]
        if not names:
            return ""
        listed = ", ".join(names[:_NAMES_IN_A_WARNING])
        if len(names) > _NAMES_IN_A_WARNING:
            listed += f" and {len(names) - _NAMES_IN_A_WARNING} more"
        return (
            f"patches left out, as they do not fit torch {version}: {listed}. "
            "See `torch-patches status`; TORCH_PATCHES_SKIP leaves them out quietly."
        )


def make_plan(patches: Sequence[Patch], torch: Source, settings: Settings) -> Plan:
    skipped = skip_reasons(patches, settings)
    inputs: set[str] = set()

    @functools.cache
    def read_stock(path: str) -> str | None:
        inputs.add(path)
        return torch.read(path)

    upstream = present_patches(patches, torch.release, read_stock)
    files: Texts = {}
    outcomes: dict[str, Outcome] = {}
    for patch in patches:
        lacking = [n for n in patch.requires if n in outcomes and outcomes[n].left_out]
        if patch.name in skipped:
            outcome = Outcome(patch, "skipped", skipped[patch.name])
        elif patch.name in upstream:
            outcome = Outcome(patch, "upstream")
        elif lacking:
            reason = f"requires {', '.join(lacking)}"
            outcome = Outcome(patch, "skipped", reason, left_out=True)
        else:
            outcome = fit(patch, torch.release, layered(files, read_stock))
            if outcome.left_out and patch.user_file:
                outcome = _merge_in(outcome, list(outcomes.values()), read_stock)
        files.update(outcome.after)
        outcomes[patch.name] = outcome
    return Plan(list(outcomes.values()), files, sorted(inputs))


def fit(patch: Patch, release: Release, read: Read) -> Outcome:
    """Apply the first form of a patch that fits."""
    if _undo(patch, release, read) is not None:
        return Outcome(patch, "upstream")
    mismatches = []
    for variant in patch.variants(release):
        if unmet := _unmet_need(patch, variant, read):
            mismatches.append(unmet)
            break  # the text may only have moved, and an older form be wrong here
        try:
            after = apply_diffs([*_missing_modules(patch, read), *variant.diffs], read)
        except Mismatch as mismatch:
            mismatches.append(mismatch)
        else:
            before = {path: read(path) for path in after}
            return Outcome(patch, "applied", "", variant.backport, before, after)
    first = mismatches[0]
    return Outcome(patch, "conflict", str(first), mismatch=first, left_out=True)


def _missing_modules(patch: Patch, read: Read) -> list[FileDiff]:
    """If a shared module is there with another text, making it fails, as it should."""
    return [d for d in patch.shared if read(d.path) != apply_diff(d, None)]


def _unmet_need(patch: Patch, variant: Variant, read: Read) -> Mismatch | None:
    for path, text in patch.needs(variant):
        if text not in (read(path) or ""):
            return Mismatch(path, f"lacks `{text}`, which the patch relies on")
    return None


def stages(outcomes: Sequence[Outcome], read_stock: Read) -> list[Read]:
    """The files on stock, and then after each outcome."""
    layers = accumulate([{}, *(o.after for o in outcomes)], operator.or_)
    return [layered(texts, read_stock) for texts in layers]


def first_clash(changed: Texts, base: Read, outcomes: Sequence[Outcome]) -> str:
    """The patch, among those applied on a base, that stands in a change's way."""
    for outcome, stage in zip(outcomes, stages(outcomes, base)[1:]):
        try:
            if outcome.after.keys() & changed.keys():
                merge_texts(changed, base, stage)
        except Mismatch:
            return outcome.patch.name
    return ""


def _merge_in(conflict: Outcome, earlier: list[Outcome], read_stock: Read) -> Outcome:
    """Merge a user's patch that was made on an earlier form of the series."""
    patch, reads = conflict.patch, stages(earlier, read_stock)
    paths = {diff.path for diff in patch.diffs}
    attempts = [
        (count, patch.diffs)
        for count in reversed(range(len(earlier)))
        if paths & earlier[count].after.keys()
    ]
    attempts.append((0, tuple(with_stock_context(d, read_stock) for d in patch.diffs)))
    for count, diffs in attempts:
        try:
            changed = apply_diffs(diffs, reads[count])
        except Mismatch:
            continue
        if other := first_clash(changed, reads[count], earlier[count:]):
            return replace(conflict, reason=f"it changes the same lines as {other}")
        after = merge_texts(changed, reads[count], reads[-1])
        before = {path: reads[-1](path) for path in after}
        return Outcome(patch, "applied", before=before, after=after)
    return conflict


def layered(texts: Texts, read: Read) -> Read:
    return lambda path: texts[path] if path in texts else read(path)


def _undo(patch: Patch, release: Release, read: Read) -> Texts | None:
    for variant in patch.variants(release):
        try:
            return undo_diffs(variant.diffs, read)
        except Mismatch:
            continue
    return None


def present_patches(patches: Sequence[Patch], release: Release, read: Read) -> set[str]:
    """The patches that a torch has already.

    They are undone last to first, since a later one may edit an earlier one's lines.
    """
    undone: Texts = {}
    names = set()
    for patch in reversed(patches):
        texts = _undo(patch, release, layered(undone, read))
        if texts is not None:
            undone.update(texts)
            names.add(patch.name)
    return names


def skip_reasons(patches: Sequence[Patch], settings: Settings) -> dict[str, str]:
    names = [patch.name for patch in patches]
    if not settings.enabled:
        return dict.fromkeys(names, "TORCH_PATCHES=0")
    only = [p.name for p in select(patches, settings.only, " (in TORCH_PATCHES_ONLY)")]
    skip = [p.name for p in select(patches, settings.skip, " (in TORCH_PATCHES_SKIP)")]
    chosen = {patch.name for patch in with_requirements(patches, only or names)}
    reasons = {
        name: "not in TORCH_PATCHES_ONLY" for name in names if name not in chosen
    }
    reasons |= dict.fromkeys(skip, "in TORCH_PATCHES_SKIP")
    for patch in patches:
        if lacking := [name for name in patch.requires if name in reasons]:
            reasons.setdefault(patch.name, f"requires {', '.join(lacking)}")
    return reasons
