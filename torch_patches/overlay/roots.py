"""The folders that may hold overlays, and whether one is safe to import from."""

import errno
import os
import stat
from collections.abc import Iterator

from torch_patches.stack.environment import environment_root


def overlay_roots() -> Iterator[str]:
    """The folders that may hold overlays, best first."""
    if chosen := os.environ.get("TORCH_PATCHES_CACHE"):
        yield os.path.realpath(os.path.expanduser(chosen))
        return
    yield os.path.realpath(os.path.join(environment_root(), "var", "torch-patches"))
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if os.path.isabs(cache):
        yield os.path.realpath(os.path.join(cache, "torch-patches"))
    yield temporary_root()


def temporary_root() -> str:
    user = os.geteuid() if hasattr(os, "geteuid") else "user"
    temporary = os.environ.get("TMPDIR") or os.environ.get("TEMP") or "/tmp"
    return os.path.join(os.path.realpath(temporary), f"torch-patches-{user}")


def exposure(folder: str, torch_folder: str) -> str | None:
    """How another user could put code in a folder, or None if nobody can.

    Whoever can write to torch's folder can already do so, and is trusted like root:
    its owner, and its group if that may write.
    """
    if not hasattr(os, "geteuid"):
        return None
    trusted = {0, os.geteuid(), os.stat(torch_folder).st_uid}
    path = folder
    while True:
        if os.path.lexists(path):
            status = os.lstat(path)
            if status.st_uid not in trusted:
                return f"{path} belongs to another user"
            # In a sticky parent such as /tmp, others cannot replace our entries.
            guarded = status.st_mode & stat.S_ISVTX and path != folder
            by_group = status.st_mode & stat.S_IWGRP and not (
                _group_can_change(torch_folder, status.st_gid)
                and _shares_writers(path, torch_folder)
                and not _has_acl(path)
            )
            if (by_group or status.st_mode & stat.S_IWOTH) and not guarded:
                return f"other users can write to {path}"
        if path == os.path.dirname(path):
            return None
        path = os.path.dirname(path)


def _group_can_change(folder: str, group: int) -> bool:
    folder = os.path.realpath(folder)
    status = os.stat(folder)
    if (
        status.st_gid != group
        or status.st_mode & (stat.S_IWGRP | stat.S_ISVTX) != stat.S_IWGRP
    ):
        return False
    while True:
        status = os.stat(folder)
        entry = stat.S_IXGRP if status.st_gid == group else stat.S_IXOTH
        if not status.st_mode & entry or _has_acl(folder):
            return False
        if folder == os.path.dirname(folder):
            return True
        folder = os.path.dirname(folder)


def _shares_writers(path: str, torch_folder: str) -> bool:
    """A group may reach a shared volume, and not a container's or a read-only torch."""
    if os.path.realpath(torch_folder).startswith(os.path.join(path, "")):
        return True
    here, there = (
        (os.stat(folder).st_dev, os.statvfs(folder).f_flag & os.ST_RDONLY)
        for folder in (path, torch_folder)
    )
    return here == there


def _has_acl(path: str) -> bool:
    """With an access list, the group's bits no longer say who has access."""
    if not hasattr(os, "listxattr"):
        return True
    try:
        return "system.posix_acl_access" in os.listxattr(path)
    except OSError as error:
        return error.errno != errno.ENOTSUP
