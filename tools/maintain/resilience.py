"""Estimate how the series meets an unknown nightly, by hiding backports."""

from collections.abc import Sequence
from dataclasses import replace

from torch_patches.installed import InstalledTorch
from torch_patches.patch import Patch
from torch_patches.plan import make_plan
from torch_patches.settings import Settings


def misfits(patches: Sequence[Patch], torch: InstalledTorch) -> list[str]:
    """What `status` would leave out if a release had no backports, each with its reason."""
    unseen = [
        replace(
            p, backports={r: b for r, b in p.backports.items() if r != torch.release}
        )
        for p in patches
    ]
    outcomes = make_plan(unseen, torch, Settings()).outcomes
    return [f"{o.patch.name} ({o.reason})" for o in outcomes if o.left_out]
