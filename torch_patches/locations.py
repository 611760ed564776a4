"""Where the series, the user's patches and overlays are kept."""

import os
import site
import stat
import sys
from collections.abc import Iterator


PACKAGE = os.path.dirname(os.path.abspath(__file__))


def environment_root() -> str:
    in_user_site = site.USER_SITE and PACKAGE.startswith(site.USER_SITE + os.sep)
    return site.getuserbase() if in_user_site else sys.prefix


def user_patch_folder() -> str:
    default = os.path.join(environment_root(), "etc", "torch-patches")
    return os.path.abspath(os.environ.get("TORCH_PATCHES_USER_DIR") or default)


def overlay_roots() -> Iterator[str]:
    """The folders that may hold overlays, best first."""
    if chosen := os.environ.get("TORCH_PATCHES_CACHE"):
        yield os.path.realpath(os.path.expanduser(chosen))
        return
    yield os.path.realpath(os.path.join(environment_root(), "var", "torch-patches"))
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if os.path.isabs(cache):
        yield os.path.realpath(os.path.join(cache, "torch-patches"))
    user = os.geteuid() if hasattr(os, "geteuid") else "user"
    temporary = os.environ.get("TMPDIR") or os.environ.get("TEMP") or "/tmp"
    yield os.path.join(os.path.realpath(temporary), f"torch-patches-{user}")


def exposure(folder: str, torch_folder: str) -> str | None:
    """How another user could put code in a folder, or None if nobody can.

    Whoever owns torch's folder can already do so, and is trusted like root.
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
            if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not guarded:
                return f"other users can write to {path}"
        if path == os.path.dirname(path):
            return None
        path = os.path.dirname(path)
