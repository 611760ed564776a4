"""What a program can ask: to turn the series on, and which patches its torch has."""

import functools
import json
import os
import sys
from collections.abc import Iterable

from torch_patches.errors import TorchPatchesError
from torch_patches.hook import install, TorchFinder
from torch_patches.overlay.loader import OverlayLoader
from torch_patches.overlay.lookup import is_overlay, MANIFEST
from torch_patches.stack.installed import InstalledTorch
from torch_patches.stack.names import select
from torch_patches.stack.plan import make_plan, Outcome, present_patches
from torch_patches.stack.settings import Settings
from torch_patches.user.loading import load_series


# Once it has succeeded, any later call may come after `import torch`.
@functools.cache
def activate() -> None:
    """Make the coming ``import torch`` give the patched torch."""
    if "torch" in sys.modules:
        raise TorchPatchesError(
            "torch is already imported, so activate() cannot change it. Call "
            "torch_patches.activate() first, before anything that imports torch."
        )
    OverlayLoader.children_lack_hook = TorchFinder not in sys.meta_path
    install()


def active() -> list[str]:
    """The patches in the torch that this process imported, in the series' order.

    Its files tell, whatever the variables say. That includes those in a patched wheel
    or a fork, and those that upstream took.
    The list is empty until torch is imported.
    """
    if "torch" not in sys.modules:
        return []
    try:
        torch = _imported_torch()
    except TorchPatchesError:  # too old for any patch
        return []
    manifest = json.loads(torch.read(MANIFEST) or "{}")
    if "patches" in manifest:
        return manifest["patches"]
    patches = load_series()
    present = present_patches(patches, torch.release, torch.read)
    return [patch.name for patch in patches if patch.name in present]


def require(*names: str) -> None:
    """Raise, with the cause, unless the imported torch has each of these patches."""
    patches = load_series()
    wanted = {patch.name for patch in select(patches, names)}
    if "torch" not in sys.modules:
        raise TorchPatchesError(
            "torch is not imported yet. Import it before require()."
        )
    if missing := wanted - set(active()):
        plan = make_plan(patches, stock_torch(), Settings.from_environment())
        raise TorchPatchesError(
            _explain(o for o in plan.outcomes if o.patch.name in missing)
        )


def _imported_torch() -> InstalledTorch:
    return InstalledTorch.at(sys.modules["torch"].__path__[0])


def stock_torch() -> InstalledTorch:
    torch = _imported_torch()
    if not is_overlay(torch.site):
        return torch
    linked = os.path.realpath(os.path.join(torch.folder, "version.py"))
    return InstalledTorch.at(os.path.dirname(linked))


def _explain(missing: Iterable[Outcome]) -> str:
    causes = "".join(f"\n  {o.patch.name}: {_cause(o)}" for o in missing)
    return f"the torch in {_imported_torch().folder} lacks these patches:{causes}"


def _cause(outcome: Outcome) -> str:
    if outcome.state == "conflict":
        return f"it does not fit this torch ({outcome.reason})"
    if outcome.state == "skipped":
        return f"it is skipped ({outcome.reason})"
    if TorchFinder not in sys.meta_path:
        return (
            "the import hook is not installed, as no .pth file was read; call "
            "torch_patches.activate() before `import torch`"
        )
    return (
        "the settings or patches changed after `import torch`, or the overlay could "
        "not be built; `torch-patches build` tells which"
    )
