"""The two sides of a comparison: stock torch, and this checkout's series."""

import os
import subprocess
import sys
from pathlib import Path


REPOSITORY = Path(__file__).resolve().parents[1]


def environment(patched: bool) -> dict[str, str]:
    """The variables of a process on stock torch, or on this checkout's series."""
    path = ""
    if patched:
        build = [sys.executable, "-m", "torch_patches", "build"]
        overlay = subprocess.check_output(build, cwd=REPOSITORY, text=True)
        path = str(Path(overlay.strip()).parent)
    return {
        **os.environ,
        "TORCH_PATCHES": "0",
        "PYTHONPATH": path,
        "PYTHONHASHSEED": "0",
    }
