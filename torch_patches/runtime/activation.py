"""Turn the series on from a program, where Python reads no .pth file."""

import functools
import sys

from torch_patches import hook
from torch_patches.activate import OverlayLoader
from torch_patches.errors import TorchPatchesError


# Once it has succeeded, any later call may come after `import torch`.
@functools.cache
def activate() -> None:
    """Make the coming ``import torch`` give the patched torch."""
    if "torch" in sys.modules:
        raise TorchPatchesError(
            "torch is already imported, so activate() cannot change it. Call "
            "torch_patches.activate() first, before anything that imports torch."
        )
    OverlayLoader.children_lack_hook = hook.TorchFinder not in sys.meta_path
    hook.install()
