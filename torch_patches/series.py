"""Read the series, and the user's patches on top of it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from torch_patches import locations, user_folders
from torch_patches.diffs import FileDiff, parse_diffs
from torch_patches.errors import suggestion, TorchPatchesError, UsageError
from torch_patches.installed import decode, parse_release
from torch_patches.mail import diff_part, Message
from torch_patches.names import meanings
from torch_patches.patch import Backport, Patch


PACKAGE = Path(locations.PACKAGE)


def series_names(package: Path = PACKAGE) -> list[str]:
    lines = _read(package / "series").splitlines()
    return [name for line in lines if (name := line.partition("#")[0].strip())]


def load_patch(name: str, package: Path = PACKAGE) -> Patch:
    message, edits = _read_mail(package / "patches" / f"{name}.patch")
    modules = tuple(
        FileDiff.creating(path, _read(package / "modules" / path))
        for path in message.values("Adds")
    )
    backports = {}
    for file in package.glob(f"backports/*/{name}.patch"):
        note, diffs = _read_mail(file)
        replaces = dict(value.split() for value in note.values("Replaces"))
        backports[parse_release(file.parent.name)] = Backport(replaces, diffs)
    return Patch(name, message, modules + edits, backports)


def load_own_series(package: Path = PACKAGE) -> list[Patch]:
    return [load_patch(name, package) for name in series_names(package)]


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
    own = meanings(patches)
    for name, file in _user_patch_files(patches).items():
        try:
            message, diffs = _read_mail(file)
            if not diffs:
                raise TorchPatchesError(f"{file} holds no diff")
        except TorchPatchesError as error:
            raise TorchPatchesError(
                f"{error}. Run `torch-patches remove {name}` and add it again."
            ) from None
        required = [n for r in message.values("Requires") for n in own.get(r, [r])]
        message = message.without("Requires").plus("Requires", *required)
        patches.append(Patch(name, message, diffs, user_file=str(file)))
    return patches


def check_names(names: Iterable[str], known: Sequence[str], where: str = "") -> None:
    for name in names:
        if name not in known:
            raise UsageError(
                f"there is no patch named {name!r}{where}.{suggestion(name, known)}"
            )


def with_requirements(patches: Sequence[Patch], names: Iterable[str]) -> list[Patch]:
    wanted = set(names)
    check_names(sorted(wanted), [patch.name for patch in patches])
    for patch in reversed(patches):
        if patch.name in wanted:
            wanted.update(patch.requires)
    return [patch for patch in patches if patch.name in wanted]


def read_test(path: str) -> str:
    # A wheel carries the tests inside the package, a checkout beside it.
    bundled = PACKAGE / path
    return _read(bundled if bundled.exists() else PACKAGE.parent / path)


def _read_mail(file: Path) -> tuple[Message, tuple[FileDiff, ...]]:
    text = _read(file)
    try:
        return Message.from_mail(text), parse_diffs(diff_part(text))
    except TorchPatchesError as error:
        raise TorchPatchesError(f"{file}: {error}") from None


def _read(file: Path) -> str:
    try:
        return decode(file.read_bytes()).removeprefix("\ufeff").replace("\r\n", "\n")
    except OSError as error:
        raise TorchPatchesError(f"cannot read {file}: {error.strerror}") from None
