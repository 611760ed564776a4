"""Give child processes a chosen part of the series, in overlays that do not last."""

import os
import signal
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import replace

from torch_patches.errors import TorchPatchesError
from torch_patches.hook import TorchFinder
from torch_patches.overlay import roots
from torch_patches.overlay.lookup import why_never_overlaid
from torch_patches.stack.installed import InstalledTorch
from torch_patches.stack.patch import Patch
from torch_patches.stack.plan import fit, make_plan, Outcome, Texts
from torch_patches.stack.series import with_requirements
from torch_patches.stack.settings import Settings
from torch_patches.user import folders as user_folders
from torch_patches.user.loading import load_series


class Trials:
    """``patches`` are those that apply to this torch, under the user's settings."""

    def __init__(self) -> None:
        torch, settings = InstalledTorch.find(), Settings.from_environment()
        if not settings.enabled:
            raise TorchPatchesError("TORCH_PATCHES=0 is set, so no patch can be tried.")
        if TorchFinder not in sys.meta_path:
            raise TorchPatchesError(
                "the import hook is not installed, so every run would get stock "
                "torch. Install this package with pip or uv."
            )
        for problem in user_folders.problems():
            raise TorchPatchesError(problem)
        # Without an overlay every run with a patch fails, and the first gets the blame.
        if reason := why_never_overlaid(torch):
            raise TorchPatchesError(reason)
        self.torch = torch
        outcomes = make_plan(load_series(), torch, settings).outcomes
        self.outcomes = applied = [
            outcome for outcome in outcomes if outcome.state == "applied"
        ]
        self.patches = [
            _with_unstated_requirements(outcome, applied[:position], torch)
            for position, outcome in enumerate(applied)
        ]

    def __enter__(self) -> "Trials":
        self._overlays = tempfile.TemporaryDirectory(prefix="torch-patches-trials-")
        folder = os.path.realpath(self._overlays.name)
        if reason := roots.exposure(folder, self.torch.folder):
            self._overlays.cleanup()
            raise TorchPatchesError(f"{reason}. Set TMPDIR to a private folder.")
        # By default SIGTERM, as from a CI job's time limit, would skip the clean-up.
        self._on_sigterm = signal.signal(signal.SIGTERM, lambda n, _: sys.exit(128 + n))
        return self

    def __exit__(self, *exception: object) -> None:
        self._overlays.cleanup()
        signal.signal(signal.SIGTERM, self._on_sigterm)

    def files(self, names: Iterable[str]) -> Texts:
        """The files that these patches and their requirements change."""
        chosen = with_requirements(self.patches, names)
        return make_plan(chosen, self.torch, Settings()).files

    def environment(self, names: Iterable[str]) -> dict[str, str]:
        """The variables for these patches and their requirements; none is stock."""
        chosen = [patch.name for patch in with_requirements(self.patches, names)]
        return {
            **os.environ,
            "TORCH_PATCHES": "strict" if chosen else "0",
            "TORCH_PATCHES_ONLY": ",".join(chosen),
            "TORCH_PATCHES_SKIP": "",
            "TORCH_PATCHES_CACHE": self._overlays.name,
        }


def _with_unstated_requirements(
    outcome: Outcome, earlier: list[Outcome], torch: InstalledTorch
) -> Patch:
    """A user's patch may rest on the lines of others, and has no trailer to say so."""
    patch = outcome.patch
    if not patch.user_file or not fit(patch, torch.release, torch.read).left_out:
        return patch
    names = (o.patch.name for o in earlier if o.after.keys() & outcome.after.keys())
    return replace(patch, message=patch.message.plus("Requires", *names))
