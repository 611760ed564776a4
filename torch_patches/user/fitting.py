"""Find where somebody else's patch goes, on a torch that has the series."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from torch_patches.diff.matching import (
    Ambiguous,
    apply_diff,
    is_at_stated_lines,
    Mismatch,
    Read,
    undo_diffs,
)
from torch_patches.diff.merge import merge_texts
from torch_patches.errors import TorchPatchesError
from torch_patches.stack.installed import InstalledTorch
from torch_patches.stack.names import meanings
from torch_patches.stack.patch import Patch
from torch_patches.stack.plan import first_clash, layered, make_plan, Texts
from torch_patches.stack.settings import Settings
from torch_patches.user.incoming import IncomingPatch


@dataclass(frozen=True)
class Fitted:
    base: Read  # what the patch was written against: stock, or torch with the series
    changed: Texts  # what it makes of that base
    result: Texts  # the same files, with the series too


def fit_on_series(
    incoming: IncomingPatch, patches: Sequence[Patch], torch: InstalledTorch
) -> Fitted:
    """On the user's selection of the series, or else on all of it."""
    chosen, known = Settings.from_environment(), meanings(patches)
    # An image's variables may name patches that are yet to be added.
    settings = Settings(
        only=tuple(name for name in chosen.only if name in known),
        skip=tuple(name for name in chosen.skip if name in known),
    )
    try:
        return _fit_with(incoming, patches, torch, settings)
    except TorchPatchesError:
        if settings != Settings():
            with contextlib.suppress(TorchPatchesError):
                return _fit_with(incoming, patches, torch, Settings())
        raise


def _fit_with(
    incoming: IncomingPatch,
    patches: Sequence[Patch],
    torch: InstalledTorch,
    settings: Settings,
) -> Fitted:
    current = layered(make_plan(patches, torch, settings).files, torch.read)
    base, changed = _choose_base(incoming, torch.read, current)
    try:
        merged = merge_texts(changed, base, current)
    except Mismatch as clash:
        names = _clashes(changed, patches, torch, settings)
        skip = [*settings.skip, *names]
        raise TorchPatchesError(
            f"it changes the same lines as {' and '.join(names)} ({clash}). Add it, and "
            f"run, with TORCH_PATCHES_SKIP={','.join(skip)}"
        ) from None
    if not changed:
        raise TorchPatchesError("it changes nothing")
    if all(text == current(path) for path, text in merged.items()):
        raise TorchPatchesError("this torch has the change already")
    return Fitted(base, changed, merged)


def _choose_base(
    incoming: IncomingPatch, stock: Read, current: Read
) -> tuple[Read, Texts]:
    """Line numbers tell which it was written against. Failing that, it is stock."""
    fitting = []
    mismatches: list[Mismatch] = []
    for base in (stock, current):
        try:
            changed, is_exact = _apply(incoming, base)
        except Mismatch as mismatch:
            mismatches.append(mismatch)
        else:
            if is_exact:
                return base, changed
            # The series may have changed the very copy that was meant.
            if not any(isinstance(mismatch, Ambiguous) for mismatch in mismatches):
                fitting.append((base, changed))
    if not fitting:
        why = _why_it_does_not_fit(incoming, mismatches[-1], stock, current)
        raise TorchPatchesError(why)
    return fitting[0]


def _apply(incoming: IncomingPatch, read: Read) -> tuple[Texts, bool]:
    texts: Texts = {}
    current, is_exact = layered(texts, read), True
    for change in incoming.changes:
        path, before = change.diff.path, current(change.source)
        if change.source != path and current(path) is not None:
            raise Mismatch(path, "exists already")
        texts[path] = apply_diff(change.diff, before, by_line=True)
        is_exact &= is_at_stated_lines(change.diff, before)
        if not change.keeps_source:
            texts[change.source] = None
    return {path: text for path, text in texts.items() if text != read(path)}, is_exact


def _clashes(
    changed: Texts, patches: Sequence[Patch], torch: InstalledTorch, settings: Settings
) -> list[str]:
    names: list[str] = []
    while True:
        skip = (*settings.skip, *names)
        plan = make_plan(patches, torch, settings._replace(skip=skip))
        if not (name := first_clash(changed, torch.read, plan.outcomes)):
            return names
        names.append(name)


def _why_it_does_not_fit(
    incoming: IncomingPatch, mismatch: Mismatch, *reads: Read
) -> str:
    for read in reads:
        try:
            undo_diffs([change.diff for change in incoming.changes], read)
        except Mismatch:
            continue
        return "this torch has the change already"
    nearest = mismatch.nearest()
    hint = f"; the nearest text is at line {nearest[0]}" if nearest else ""
    return f"it does not fit this torch, with the series or without ({mismatch}{hint})"
