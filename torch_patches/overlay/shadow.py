"""Write the files and links of a shadow torch package."""

import os
import py_compile
import sys
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from torch_patches.diff.text import encode
from torch_patches.errors import TorchPatchesError
from torch_patches.stack.installed import InstalledTorch


# Python writes no bytecode in these, so each can be a single link.
COMPILED_FOLDERS = ("torch/bin", "torch/include", "torch/lib", "torch/share")


def write_shadow(
    target: Path, torch: InstalledTorch, files: Mapping[str, str | None]
) -> list[str]:
    """Make ``target/torch`` with the given files, and return its real folders.

    Files are linked one by one. Through a link to a folder, Python would write
    bytecode into the installed torch.
    """
    parents = {str(p) for path in files for p in PurePosixPath(path).parents} - {"."}
    folders: list[str] = []
    _link_folder(target, torch.site, "torch", files, parents, folders)
    for path in sorted(parents - set(folders)):
        _make_folder(target / path)
        folders.append(path)
    # Some builds find their libraries at $ORIGIN/../torch.libs.
    if Path(torch.site, "torch.libs").is_dir():
        _link(f"{torch.site}/torch.libs", target / "torch.libs")
    for path, text in files.items():
        if text is not None:
            # Mode "x" cannot write through a link.
            with open(target / path, "xb") as file:
                file.write(encode(text))
            os.chmod(target / path, 0o644)
    return folders


def compile_bytecode(target: Path, path: str) -> str:
    """Compile ahead, since the overlay may be read-only when torch is imported."""
    source = PurePosixPath(path)
    cached = (
        f"{source.parent}/__pycache__/{source.stem}.{sys.implementation.cache_tag}.pyc"
    )
    try:
        py_compile.compile(
            str(target / path),
            str(target / cached),
            path,
            doraise=True,
            optimize=0,
            # The overlay's manifest checks both files, and does not rely on times.
            invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
        )
    except py_compile.PyCompileError as error:
        raise TorchPatchesError(
            f"{path} does not compile once patched ({error.exc_value}). Find its "
            "patches with `torch-patches diff` and name them in TORCH_PATCHES_SKIP."
        ) from None
    return cached


def _link_folder(
    target: Path,
    site: str,
    folder: str,
    files: Mapping[str, str | None],
    parents: set[str],
    folders: list[str],
) -> None:
    _make_folder(target / folder)
    folders.append(folder)
    for entry in list(os.scandir(f"{site}/{folder}")):
        path = f"{folder}/{entry.name}"
        if entry.name == "__pycache__":
            for name in os.listdir(entry.path):
                if f"{folder}/{name.partition('.')[0]}.py" not in files:
                    _link(f"{entry.path}/{name}", f"{target}/{path}/{name}")
        elif entry.is_dir() and (path in parents or path not in COMPILED_FOLDERS):
            _link_folder(target, site, path, files, parents, folders)
        elif path not in files:
            _link(entry.path, f"{target}/{path}")


def _make_folder(path: Path) -> None:
    # With __pycache__ there already, an import leaves the folder's time alone.
    for folder in (path, path / "__pycache__"):
        folder.mkdir(0o755)
        folder.chmod(0o755)


def _link(source: str, link: str | Path) -> None:
    try:
        os.symlink(source, link)
    except (OSError, NotImplementedError) as error:
        cause = getattr(error, "strerror", None) or error
        raise OSError(f"cannot make symbolic links ({cause})") from None
