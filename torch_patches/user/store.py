"""Add the user's own patches on top of the series, and remove them."""

import os
import re
from pathlib import Path

from torch_patches.diff.compare import make_diff
from torch_patches.diff.mail import format_mail, Message
from torch_patches.diff.text import encode
from torch_patches.errors import suggestion, TorchPatchesError
from torch_patches.stack.installed import InstalledTorch
from torch_patches.stack.names import meanings
from torch_patches.stack.series import load_own_series
from torch_patches.user.fitting import fit_on_series
from torch_patches.user.folders import own_folder
from torch_patches.user.incoming import IncomingPatch, MAX_BYTES, read_incoming_patch
from torch_patches.user.loading import load_series, user_patch_files


def patch_name(text: str) -> str:
    return re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_").lower()[:100]


def add(file: Path, name: str, torch: InstalledTorch) -> IncomingPatch:
    """Store a patch that fits on top of the series; otherwise change nothing."""
    patches = load_series()
    try:
        with open(file, "rb") as stream:
            incoming = read_incoming_patch(stream.read(MAX_BYTES + 1))
        if not name or name in meanings(patches):
            raise TorchPatchesError(
                f"the name {name!r} is {'taken' if name else 'empty'}; give --name"
            )
        fitted = fit_on_series(incoming, patches, torch)
        for path, text in fitted.result.items():
            _check_result(path, text, torch)
    except TorchPatchesError as error:
        raise TorchPatchesError(f"{file} was not added: {error}.") from None
    diffs = [
        make_diff(path, _lf(fitted.base(path)), _lf(text))
        for path, text in fitted.changed.items()
    ]
    subject, *later = incoming.subjects or [f"Apply {file.name}"]
    message = Message(" ".join(subject.split()), "\n".join(f"* {s}" for s in later))
    _store(name, format_mail(message, diffs))
    return incoming


def remove(name: str) -> None:
    files = user_patch_files()
    if name in meanings(load_own_series()):
        raise TorchPatchesError(
            f"{name} is part of the series. Leave it out with TORCH_PATCHES_SKIP={name}."
        )
    if name not in files:
        raise TorchPatchesError(
            f"you have added no patch named {name!r}.{suggestion(name, files)}"
        )
    files[name].unlink()


def _lf(text: str | None) -> str | None:
    return text and text.replace("\r\n", "\n")


def _check_result(path: str, text: str | None, torch: InstalledTorch) -> None:
    stock = Path(torch.site, path)
    if stock.is_dir() or any(parent.is_file() for parent in stock.parents):
        raise TorchPatchesError(f"{path} clashes with a file or folder of torch")
    if text is not None and path.endswith(".py"):
        try:
            compile(encode(text), path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            raise TorchPatchesError(f"{path} would not compile: {error}") from None


def _store(name: str, mail: str) -> None:
    folder = Path(own_folder())
    numbers = (int(file.name.split("-")[0]) for file in user_patch_files().values())
    file = folder / f"{max(numbers, default=0) + 1:04}-{name}.patch"
    partial = folder / f".{os.getpid()}.partial"
    try:
        folder.mkdir(0o755, parents=True, exist_ok=True)
        try:
            partial.write_bytes(encode(mail))
            partial.chmod(0o644)
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise TorchPatchesError(
            f"cannot store the patch in {folder}: {error.strerror}. "
            "Set TORCH_PATCHES_USER_DIR to a writable folder."
        ) from None
