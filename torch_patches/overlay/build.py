"""Build overlays so that no process ever sees half of one, and remove them."""

import contextlib
import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from torch_patches.errors import TorchPatchesError
from torch_patches.overlay import lookup, roots
from torch_patches.overlay.cache_salt import cache_salt
from torch_patches.overlay.in_use import check_unused, IN_USE
from torch_patches.overlay.lookup import MANIFEST, Overlay
from torch_patches.overlay.obsolete import is_obsolete, origins
from torch_patches.overlay.shadow import compile_bytecode, write_shadow
from torch_patches.stack.installed import InstalledTorch
from torch_patches.stack.plan import make_plan, Plan
from torch_patches.stack.settings import Settings
from torch_patches.user.loading import load_series


_OVERLAY_NAME = re.compile(r"[0-9a-f]{8}-[0-9a-f]{16}(\.partial|\.old)?")
_LOCK_SECONDS = 300


def build_overlay(torch: InstalledTorch, settings: Settings) -> Overlay:
    if reason := lookup.why_never_overlaid(torch):
        raise TorchPatchesError(reason)
    name = lookup.overlay_name(torch, settings)
    plan = make_plan(load_series(), torch, settings)
    failures = []
    for root in roots.overlay_roots():
        try:
            return _build_in(Path(root), name, torch, plan)
        except OSError as error:
            failures.append(f"{root}: {error.strerror or error}")
    raise TorchPatchesError(
        f"cannot build the overlay ({'; '.join(failures)}). Set TORCH_PATCHES_CACHE "
        "to a private, writable folder with free space and symbolic links, or "
        "install a patched torch made by `torch-patches wheel`."
    )


def _build_in(root: Path, name: str, torch: InstalledTorch, plan: Plan) -> Overlay:
    _make_private_root(root, torch)
    folder, partial, old = (root / f"{name}{end}" for end in ("", ".partial", ".old"))
    with _lock(root):
        if built_meanwhile := lookup.open_overlay(str(folder), torch):
            return built_meanwhile
        # With the lock held, these can only be what a killed build left.
        for leftover in (*root.glob("*.partial"), *root.glob("*.old")):
            if _OVERLAY_NAME.fullmatch(leftover.name):
                _remove(leftover)
        _prune(root)
        try:
            _write_overlay(partial, torch, plan)
            # Running programs may import from a stale one until the last moment.
            if os.path.lexists(folder):
                if not roots.exposure(str(folder), torch.folder):
                    # Their locks go on to guard the new one.
                    with contextlib.suppress(OSError):
                        (folder / IN_USE).replace(partial / IN_USE)
                folder.rename(old)
            partial.rename(folder)
        finally:
            _remove(partial)
            _remove(old)
        built = lookup.open_overlay(str(folder), torch)
    if built is None:
        raise OSError("the overlay or torch changed while it was being built")
    return built


def _prune(root: Path) -> None:
    for folder in root.glob(f"{lookup.environment_tag()}-*"):
        # One that is in use, or another user's, can wait for a later build.
        with contextlib.suppress(OSError):
            if _OVERLAY_NAME.fullmatch(folder.name) and is_obsolete(folder):
                check_unused(str(folder))
                _remove(folder)


def _make_private_root(root: Path, torch: InstalledTorch) -> None:
    for folder in (*reversed(root.parents), root):
        if not folder.exists():
            if reason := roots.exposure(str(folder), torch.folder):
                raise OSError(reason)
            folder.mkdir(0o755, exist_ok=True)
    if reason := roots.exposure(str(root), torch.folder):
        raise OSError(reason)


def _lock(root: Path) -> FileLock:
    return FileLock(root / ".lock", timeout=_LOCK_SECONDS, mode=0o600)


def _write_overlay(target: Path, torch: InstalledTorch, plan: Plan) -> None:
    target.mkdir(0o755)
    target.chmod(0o755)
    files = plan.files | cache_salt(plan.files, torch.read)
    folders = write_shadow(target, torch, files) if files else []
    written = [path for path, text in files.items() if text is not None]
    # In the past, so that one stat shows any change; recent, so that no cleaner takes it.
    sealed_at = int(time.time()) - 2
    for path in written + folders:
        os.utime(target / path, (sealed_at, sealed_at))
    # By this file, coverage.py and pytest know that a folder is not the user's code.
    (target / "pyvenv.cfg").touch(0o644)
    (target / IN_USE).touch()
    (target / IN_USE).chmod(0o644)
    bytecode = [compile_bytecode(target, p) for p in written if p.endswith(".py")]
    manifest = {
        "shortfall": plan.shortfall(torch.version),
        "stock": {path: lookup.stamp(f"{torch.site}/{path}") for path in plan.inputs},
        "patched": {
            path: lookup.stamp(f"{target}/{path}") for path in [*files, *bytecode]
        },
        "folders": {p: lookup.folder_time(f"{torch.site}/{p}") for p in folders},
        "patches": [
            o.patch.name for o in plan.outcomes if o.state in ("applied", "upstream")
        ],
        "sealed_at": sealed_at,
        "origins": origins(torch),
    }
    (target / MANIFEST).write_text(json.dumps(manifest))
    (target / MANIFEST).chmod(0o644)


def remove_overlays(every_environment: bool) -> Iterator[Path]:
    """Remove overlays, and nothing else that their folders hold."""
    prefix = "" if every_environment else lookup.environment_tag()
    failures = []
    for root in map(Path, roots.overlay_roots()):
        found = [p for p in root.glob(f"{prefix}*") if _OVERLAY_NAME.fullmatch(p.name)]
        try:
            for folder in found:
                with _lock(root):
                    _remove(folder)
                yield folder
        except OSError as error:
            failures.append(f"{root}: {error.strerror or error}")
    if failures:
        raise TorchPatchesError(f"cannot remove overlays ({'; '.join(failures)}).")


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        # First, so that a removal cut short leaves nothing that looks whole.
        (path / MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
