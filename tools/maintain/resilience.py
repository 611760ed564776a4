"""Estimate how the series meets an unknown nightly, by hiding backports."""

from collections.abc import Sequence
from dataclasses import replace

from torch_patches.installed import InstalledTorch
from torch_patches.patch import Patch
from torch_patches.plan import fit, layered, Texts


def misfits(patches: Sequence[Patch], torch: InstalledTorch) -> list[str]:
    """The patches that do not fit a release once its own backports are hidden.

    Each is tried on top of the earlier ones as they really apply, so that one
    misfit is not counted again for all that require it.
    """
    files: Texts = {}
    read, names = layered(files, torch.read), []
    for patch in patches:
        others = {r: b for r, b in patch.backports.items() if r != torch.release}
        if (
            fit(replace(patch, backports=others), torch.release, read).state
            == "conflict"
        ):
            names.append(patch.name)
        files.update(fit(patch, torch.release, read).after)
    return names
