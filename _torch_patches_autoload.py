"""What torch calls as its import ends. If this did not load, that import would fail.

So it stands apart from the package, which an editable install may have lost.
"""

import importlib.util
import os


def run() -> None:
    # A clone's build metadata names this entry point too, but is no installation.
    is_installed = os.path.exists(
        os.path.join(os.path.dirname(__file__), "torch_patches.pth")
    )
    if is_installed and importlib.util.find_spec("torch_patches"):
        from torch_patches import hook

        hook.install()
