"""The lines that a user can act on, once the patches are known."""

from collections.abc import Iterable

from torch_patches.stack.settings import Settings


def skip_line(names: Iterable[str]) -> str:
    """It keeps what the user skips already."""
    skipped = dict.fromkeys([*Settings.from_environment().skip, *names])
    return f"TORCH_PATCHES_SKIP={','.join(skipped)}"


def only_line(names: Iterable[str]) -> str:
    return f"TORCH_PATCHES_ONLY={','.join(names)}"


def export_line(names: Iterable[str]) -> str:
    return f"torch-patches export mails {' '.join(names)}"
