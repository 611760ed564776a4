"""Estimate how the series meets an unknown nightly, by hiding backports."""

from collections.abc import Sequence
from dataclasses import replace

from torch_patches.stack.installed import InstalledTorch
from torch_patches.stack.patch import Patch
from torch_patches.stack.plan import make_plan
from torch_patches.stack.settings import Settings


def hide_backports(patches: Sequence[Patch], torch: InstalledTorch) -> list[Patch]:
    return [
        replace(
            p, backports={r: b for r, b in p.backports.items() if r != torch.release}
        )
        for p in patches
    ]


def in_another_form(patches: Sequence[Patch], torch: InstalledTorch) -> set[str]:
    """The patches that still apply, but that differ or require one that does."""
    usual = make_plan(patches, torch, Settings()).outcomes
    unseen = make_plan(hide_backports(patches, torch), torch, Settings()).outcomes
    names: set[str] = set()
    for before, after in zip(usual, unseen):
        differs = (before.state, before.backport) != (after.state, after.backport)
        if not after.left_out and (differs or names & set(after.patch.requires)):
            names.add(after.patch.name)
    return names


def misfits(patches: Sequence[Patch], torch: InstalledTorch) -> list[str]:
    """What `status` would leave out if a release had no backports, each with its reason."""
    outcomes = make_plan(hide_backports(patches, torch), torch, Settings()).outcomes
    return [f"{o.patch.name} ({o.reason})" for o in outcomes if o.left_out]
