"""Tell the overlays that no import can choose again."""

import json
import os
import zlib
from pathlib import Path

from torch_patches.overlay.lookup import files_under, MANIFEST
from torch_patches.stack.environment import PACKAGE
from torch_patches.stack.installed import InstalledTorch


def origins(torch: InstalledTorch) -> dict[str, int]:
    """The installed files that an overlay's name depends on, with their checksums."""
    paths = (*torch.records(), f"{torch.folder}/version.py", PACKAGE)
    return {path: _checksum(path) for path in paths if os.path.exists(path)}


def is_obsolete(folder: Path) -> bool:
    """Whether its torch or this package was replaced. Another selection is no reason."""
    try:
        recorded = json.loads((folder / MANIFEST).read_bytes())["origins"]
    except (OSError, ValueError, LookupError, TypeError):
        return False  # Without a manifest, nothing tells whether it is in use.
    return any(
        not os.path.exists(path) or _checksum(path) != checksum
        for path, checksum in recorded.items()
    )


def _checksum(path: str) -> int:
    files = files_under(path) if os.path.isdir(path) else [path]
    return zlib.crc32(b"".join(Path(file).read_bytes() for file in files))
