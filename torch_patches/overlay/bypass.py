"""Notice a torch that was imported past the hook, as after ``pip install --target``.

torch calls the ``torch.backends`` entry points at the end of its import, and finds
them on PYTHONPATH too, where no .pth file is read.
"""

import os
import sys

from torch_patches.errors import TorchPatchesError
from torch_patches.overlay.loader import complain, OverlayLoader
from torch_patches.overlay.lookup import is_overlay
from torch_patches.stack.settings import Settings


def notice() -> None:
    torch, settings = sys.modules["torch"], Settings.from_environment()
    folder = torch.__path__[0]
    if (
        not settings.enabled
        or OverlayLoader.has_run
        or is_overlay(os.path.dirname(folder))
    ):
        return
    try:
        if not _lacks_patches(folder, settings):
            return
    except (TorchPatchesError, OSError) as error:
        cause = str(error)
    except ImportError as error:
        cause = f"{error}. Install torch-patches again, with its dependencies."
    else:
        cause = (
            "torch was imported without the import hook, so it lacks the patches. Python "
            "reads no .pth file on PYTHONPATH: call torch_patches.activate() before "
            "`import torch`, or install this package into the environment."
        )
    complain(cause, settings)


def _lacks_patches(folder: str, settings: Settings) -> bool:
    """A patched wheel, or a fork that took the series, needs no hook."""
    from torch_patches.stack.installed import InstalledTorch
    from torch_patches.stack.plan import make_plan
    from torch_patches.user.loading import load_series

    plan = make_plan(load_series(), InstalledTorch.at(folder), settings)
    return any(o.state == "applied" or o.left_out for o in plan.outcomes)
