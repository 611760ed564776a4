"""The lines that a user can act on, once the patches are known."""

from collections.abc import Iterable

from torch_patches.names import spell
from torch_patches.series import load_own_series
from torch_patches.settings import Settings


def skip_line(names: Iterable[str]) -> str:
    """It keeps what the user skips already."""
    skipped = dict.fromkeys([*Settings.from_environment().skip, *_spell(names)])
    return f"TORCH_PATCHES_SKIP={','.join(skipped)}"


def only_line(names: Iterable[str]) -> str:
    return f"TORCH_PATCHES_ONLY={','.join(_spell(names))}"


def export_line(names: Iterable[str]) -> str:
    return f"torch-patches export mails {' '.join(_spell(names))}"


def _spell(names: Iterable[str]) -> list[str]:
    return spell(load_own_series(), names)
