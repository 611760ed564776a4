"""Name an overlay, find it and check that it is intact.

An overlay is a folder whose torch/ holds the patched files, and links to the
installed torch for all others. Every warm ``import torch`` runs this file.
"""

import hashlib
import json
import os
import sys
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch_patches.overlay import roots
from torch_patches.stack.environment import environment_root, PACKAGE
from torch_patches.stack.installed import InstalledTorch
from torch_patches.stack.settings import Settings
from torch_patches.user import folders as user_folders


MANIFEST = ".torch-patches-overlay"

Stamp = tuple[int, int, int]  # size, modification time, CRC


class Overlay(NamedTuple):
    torch_folder: str  # the installed one where no patch changes anything
    shortfall: str  # what to tell the user about patches that were left out


def is_overlay(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, MANIFEST))


def why_never_overlaid(torch: InstalledTorch) -> str | None:
    if not os.path.exists(os.path.join(torch.folder, "CMakeLists.txt")):
        return None
    return (
        f"{torch.folder} is a PyTorch checkout. Patch it with "
        "`torch-patches export` and `git am` instead."
    )


def environment_tag() -> str:
    """Starts the name of each overlay, since environments may share a root."""
    return hashlib.sha256(os.fsencode(environment_root())).hexdigest()[:8]


def overlay_name(torch: InstalledTorch, settings: Settings) -> str:
    choice = (torch, settings.only, settings.skip, sys.implementation.cache_tag)
    digest = hashlib.sha256(repr(choice).encode())
    for path in (
        *torch.records(),
        os.path.join(torch.folder, "version.py"),
        *files_under(PACKAGE),
        *(path for _, path in user_folders.patch_files()),
    ):
        try:
            with open(path, "rb", buffering=0) as file:
                digest.update(os.fsencode(path) + b"\0" + file.read() + b"\0")
        except FileNotFoundError:  # some installers leave no RECORD
            continue
    return f"{environment_tag()}-{digest.hexdigest()[:16]}"


def files_under(folder: str) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name not in ("__pycache__", "proofs.json", "test"):
            yield from files_under(entry.path) if entry.is_dir() else [entry.path]


def find_overlay(torch: InstalledTorch, settings: Settings) -> Overlay | None:
    name = overlay_name(torch, settings)
    for root in roots.overlay_roots():
        if overlay := open_overlay(os.path.join(root, name), torch):
            return overlay
    return None


def open_overlay(folder: str, torch: InstalledTorch) -> Overlay | None:
    """The overlay in a folder, or None if it is missing, exposed, damaged or stale."""
    try:
        with open(os.path.join(folder, MANIFEST), "rb") as file:
            if roots.exposure(folder, torch.folder) or roots.exposure(
                os.path.dirname(folder), torch.folder
            ):
                return None
            manifest = json.load(file)
        if not _is_intact(folder, manifest, torch):
            return None
        site = folder if manifest["folders"] else torch.site
        return Overlay(os.path.join(site, "torch"), manifest["shortfall"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _is_intact(folder: str, manifest: dict[str, Any], torch: InstalledTorch) -> bool:
    patched = manifest["patched"]
    return (
        all(_matches(f"{torch.site}/{p}", s) for p, s in manifest["stock"].items())
        and all(_matches(f"{folder}/{p}", s) for p, s in patched.items())
        and all(
            (
                os.stat(f"{folder}/{path}").st_mtime == manifest["sealed_at"]
                and _has_time(f"{torch.site}/{path}", stock_time)
            )
            or _has_its_links(folder, path, torch, {*patched, *manifest["folders"]})
            for path, stock_time in manifest["folders"].items()
        )
    )


def _has_its_links(
    folder: str, path: str, torch: InstalledTorch, own: set[str]
) -> bool:
    stock = f"{torch.site}/{path}"
    return not os.path.isdir(stock) or all(
        os.readlink(f"{folder}/{path}/{name}") == f"{stock}/{name}"
        for name in os.listdir(stock)
        if name != "__pycache__" and f"{path}/{name}" not in own
    )


def folder_time(path: str) -> int | None:
    """Changes when a file is added, which then needs a link."""
    return os.stat(path).st_mtime_ns if os.path.isdir(path) else None


def _has_time(folder: str, recorded: int | None) -> bool:
    # An image's layers keep whole seconds only.
    return folder_time(folder) in (recorded, recorded and recorded // 10**9 * 10**9)


def stamp(path: str) -> Stamp | None:
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    with open(path, "rb") as file:
        return status.st_size, status.st_mtime_ns, zlib.crc32(file.read())


def _matches(path: str, recorded: Stamp | None) -> bool:
    if recorded is None:
        return not os.path.isfile(path)
    status = os.stat(path)
    if (status.st_size, status.st_mtime_ns) == (recorded[0], recorded[1]):
        return True
    # Copying an image changes times and nothing else.
    found = stamp(path)
    return found is not None and found[2] == recorded[2]
