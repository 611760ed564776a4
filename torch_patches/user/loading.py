"""Read the user's patches, on top of the series."""

from collections.abc import Sequence
from pathlib import Path

from torch_patches.errors import TorchPatchesError
from torch_patches.stack.names import meanings
from torch_patches.stack.patch import Patch
from torch_patches.stack.series import load_own_series, read_mail
from torch_patches.user import folders as user_folders


def user_patch_files() -> dict[str, Path]:
    """The user's patches by name, in the order in which they were added."""
    return _user_patch_files(load_own_series())


def _user_patch_files(own: Sequence[Patch]) -> dict[str, Path]:
    taken, named = set(meanings(own)), {}
    for name, file in user_folders.patch_files():
        # A later release of the series may take a name that the user chose first.
        while name in taken:
            name += "_user"
        taken.add(name)
        named[name] = Path(file)
    return named


def load_series() -> list[Patch]:
    patches = load_own_series()
    for name, file in _user_patch_files(patches).items():
        try:
            message, diffs = read_mail(file)
            if not diffs:
                raise TorchPatchesError(f"{file} holds no diff")
        except TorchPatchesError as error:
            raise TorchPatchesError(
                f"{error}. Run `torch-patches remove {name}` and add it again."
            ) from None
        # A name that has left the series no longer orders anything.
        known = meanings(patches)
        required = [n for r in message.values("Requires") for n in known.get(r, [])]
        message = message.without("Requires").plus("Requires", *required)
        patches.append(Patch(name, message, diffs, user_file=str(file)))
    return patches
