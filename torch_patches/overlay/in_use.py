"""Mark an overlay as in use, for our own pruning and for cleaners of temporary files."""

import contextlib
import functools
import os
import sys
import time

from torch_patches.overlay import roots
from torch_patches.overlay.lookup import MANIFEST


if sys.platform != "win32":
    import fcntl

# A file is locked too, since NFS keeps a folder's lock from other machines.
IN_USE = ".in-use"
_DAY = 24 * 60 * 60


@functools.cache
def hold(folder: str) -> None:
    """Lock an overlay until this process ends. systemd-tmpfiles skips locked folders."""
    # Neither step is needed to run, and some file systems allow neither.
    for path in (folder, os.path.join(folder, IN_USE)):
        with contextlib.suppress(OSError):
            _lock(os.open(path, os.O_RDONLY), exclusive=False)
    with contextlib.suppress(OSError):
        if os.path.dirname(folder) == roots.temporary_root():
            _renew_times(folder)


def check_unused(folder: str) -> None:
    """Raises OSError if a process holds the overlay, or if that cannot be known."""
    with open(os.path.join(folder, IN_USE), "r+b") as file:
        _lock(file.fileno(), exclusive=True)


def _lock(descriptor: int, exclusive: bool) -> None:
    if sys.platform == "win32":
        raise OSError("folders cannot be locked")
    fcntl.flock(
        descriptor, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB
    )


def _renew_times(folder: str) -> None:
    """Other cleaners go by age, so a process starts with files less than a day old."""
    if time.time() - os.stat(os.path.join(folder, MANIFEST)).st_mtime < _DAY:
        return
    for parent, folders, files in os.walk(folder, topdown=False):
        for name in (*folders, *files, "."):
            os.utime(os.path.join(parent, name), follow_symlinks=False)
