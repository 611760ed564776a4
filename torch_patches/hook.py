"""The import hook. Every Python start-up runs this, so it imports nothing."""

import sys


TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec


class TorchFinder:
    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None" = None, target: object = None
    ) -> "ModuleSpec | None":
        if name != "torch":
            return None
        from torch_patches.overlay.loader import torch_spec

        return torch_spec()


def install() -> None:
    if "torch" in sys.modules:
        from torch_patches.overlay.bypass import notice

        return notice()
    if TorchFinder in sys.meta_path:
        return
    # Just ahead of the standard finder, so that hooks which wrap it wrap us too.
    names = [getattr(finder, "__name__", "") for finder in sys.meta_path]
    position = names.index("PathFinder") if "PathFinder" in names else 0
    sys.meta_path.insert(position, TorchFinder)
