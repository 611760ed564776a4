"""Find the files of the user's patches, and what was meant to be one and is not."""

import os
import re
import sys
from collections.abc import Iterator

from torch_patches.stack.environment import environment_root


PATCH_FILE = re.compile(r"(\d+)-(\w+)\.patch")
_SITE_PACKAGES = re.compile(r"(.+)/lib(?:64)?/python[\d.]+t?/site-packages")


def own_folder() -> str:
    default = os.path.join(environment_root(), "etc", "torch-patches")
    return os.path.abspath(
        os.path.expanduser(os.environ.get("TORCH_PATCHES_USER_DIR") or default)
    )


def folders() -> list[str]:
    """Those of the environments under this one, lowest first, and then its own."""
    own = own_folder()
    if os.environ.get("TORCH_PATCHES_USER_DIR"):
        return [own]
    found = [os.path.join(prefix, "etc", "torch-patches") for prefix in _layers()][::-1]
    return list({os.path.realpath(folder): folder for folder in (*found, own)}.values())


def _layers() -> Iterator[str]:
    """The prefixes that may lend this one torch or this package, highest first."""
    for site in filter(None, map(_SITE_PACKAGES.fullmatch, map(str, sys.path))):
        has = [os.path.exists(f"{site[0]}/{n}") for n in ("torch", "torch_patches.pth")]
        if any(has):
            yield site[1]
        if all(has):
            return


def patch_files() -> list[tuple[str, str]]:
    """The name and path of each patch, in the order in which they apply."""
    files = []
    for folder in folders():
        matches = filter(None, map(PATCH_FILE.fullmatch, _listing(folder)))
        for _, name, file in sorted((int(m[1]), m[2], m[0]) for m in matches):
            files.append((name, os.path.join(folder, file)))
    return files


def problems() -> Iterator[str]:
    for folder in folders():
        if not os.path.isdir(folder):
            if os.environ.get("TORCH_PATCHES_USER_DIR"):
                yield f"TORCH_PATCHES_USER_DIR is {folder}, and there is no such folder."
        elif not os.access(folder, os.R_OK | os.X_OK):
            yield f"{folder} cannot be read, so the patches in it are not applied."
        for name in _listing(folder):
            is_diff = name.lower().endswith((".patch", ".diff")) and name[0] != "."
            if is_diff and not PATCH_FILE.fullmatch(name):
                yield (
                    f"{os.path.join(folder, name)} is not applied. Move it out of that "
                    "folder, and give it to `torch-patches add`."
                )


def _listing(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:  # `problems` reports it
        return []
