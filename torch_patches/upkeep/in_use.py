"""Mark an overlay as in use, for our own pruning and for cleaners of temporary files."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator

from torch_patches import locations
from torch_patches.overlay import MANIFEST


if sys.platform != "win32":
    import fcntl

_DAY = 24 * 60 * 60


def hold(folder: str) -> None:
    """Lock an overlay until this process ends. systemd-tmpfiles skips locked folders."""
    # Neither step is needed to run, and some file systems allow neither.
    with contextlib.suppress(OSError):
        _lock(os.open(folder, os.O_RDONLY), exclusive=False)
    with contextlib.suppress(OSError):
        if os.path.dirname(folder) == locations.temporary_root():
            _renew_times(folder)


@contextlib.contextmanager
def unused(folder: str) -> Iterator[None]:
    """Raises OSError if a process holds the overlay, or if that cannot be known."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _lock(descriptor, exclusive=True)
        yield
    finally:
        os.close(descriptor)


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
