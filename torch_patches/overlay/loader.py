"""Redirect ``import torch`` to the overlay, or say why that is not possible."""

import importlib.util
import os
import sys
import warnings
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

from torch_patches.errors import TorchPatchesError, TorchPatchesWarning, UsageError
from torch_patches.overlay.in_use import hold
from torch_patches.overlay.lookup import find_overlay, is_overlay, Overlay
from torch_patches.stack.installed import InstalledTorch
from torch_patches.stack.settings import Settings
from torch_patches.user import folders as user_folders


def torch_spec() -> ModuleSpec | None:
    settings = Settings.from_environment()
    if not settings.enabled:
        return None
    spec = PathFinder.find_spec("torch")
    if spec is None or spec.origin is None or not spec.submodule_search_locations:
        return None
    # Compile workers get their parent's overlay on PYTHONPATH.
    if is_overlay(site := os.path.dirname(os.path.dirname(spec.origin))):
        hold(site)
        return None
    spec.loader = OverlayLoader(spec.origin, settings)
    return spec


class OverlayLoader(SourceFileLoader):
    """Moves torch's spec to the overlay just before the module is made.

    Building in the finder would hold Python's global import lock, and would
    charge callers of ``find_spec`` that never import torch.
    """

    has_run = False
    children_lack_hook = False

    def __init__(self, path: str, settings: Settings) -> None:
        super().__init__("torch", path)
        self.stock_folder = os.path.dirname(path)
        self.settings = settings

    def create_module(self, spec: ModuleSpec) -> None:
        OverlayLoader.has_run = True
        folder = _folder_to_import(self.stock_folder, self.settings)
        if folder != self.stock_folder:
            _adopt(os.path.dirname(folder))
        self.path = spec.origin = os.path.join(folder, "__init__.py")
        spec.cached = importlib.util.cache_from_source(self.path)
        spec.submodule_search_locations = [folder]


def _folder_to_import(stock_folder: str, settings: Settings) -> str:
    try:
        overlay = ensure_overlay(InstalledTorch.at(stock_folder), settings)
    except (TorchPatchesError, OSError) as error:
        if settings.strict or isinstance(error, UsageError):
            raise TorchPatchesError(f"torch-patches: {error}") from None
        _warn(f"using stock torch (TORCH_PATCHES=0 does so quietly): {error}")
        return stock_folder
    if shortfall := " ".join([overlay.shortfall, *user_folders.problems()]).strip():
        complain(shortfall, settings)
    return overlay.torch_folder


def _adopt(overlay_folder: str) -> None:
    hold(overlay_folder)
    if OverlayLoader.children_lack_hook:
        # Compile workers and multiprocessing's children are given sys.path.
        sys.path.insert(0, overlay_folder)
    if "coverage" in sys.modules:
        # It leaves out an entry of sys.path that lies under a pyvenv.cfg.
        sys.path.append(os.path.join(overlay_folder, ""))


def ensure_overlay(torch: InstalledTorch, settings: Settings) -> Overlay:
    if overlay := find_overlay(torch, settings):
        return overlay
    try:
        from torch_patches.overlay.build import build_overlay
    except ImportError as error:
        raise TorchPatchesError(
            f"{error}. Install torch-patches again, with its dependencies."
        ) from None
    return build_overlay(torch, settings)


def complain(message: str, settings: Settings) -> None:
    if settings.strict:
        raise TorchPatchesError(f"torch-patches: {message}")
    _warn(message)


def _warn(message: str) -> None:
    # No source line is worth showing, and this keeps the warning to one line.
    warnings.warn_explicit(message, TorchPatchesWarning, "<torch-patches>", 0)
