"""Find the torch that a ``--torch`` option names."""

from pathlib import Path

from torch_patches.errors import TorchPatchesError
from torch_patches.stack.installed import InstalledTorch


TORCH_HELP = "a virtual environment or a torch/ folder (default: this Python's torch)"


def find_torch(where: Path | None) -> InstalledTorch:
    if where is None:
        return InstalledTorch.find()
    patterns = (
        "version.py",
        "torch/version.py",
        "lib/*/site-packages/torch/version.py",
    )
    for pattern in patterns:
        for found in sorted(where.glob(pattern)):
            return InstalledTorch.at(found.parent)
    raise TorchPatchesError(f"there is no torch in {where}.")
