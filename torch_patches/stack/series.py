"""Read the series from the package's data."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from torch_patches.diff.mail import diff_part, Message
from torch_patches.diff.text import decode
from torch_patches.diff.unified import FileDiff, parse_diffs
from torch_patches.errors import TorchPatchesError
from torch_patches.stack.environment import PACKAGE
from torch_patches.stack.installed import parse_release
from torch_patches.stack.patch import Backport, Patch


DATA = Path(PACKAGE, "data")


def series_topics() -> dict[str, str]:
    """Each patch's name with its topic, in the order in which they apply."""
    topics: dict[str, str] = {}
    for line in read_file(DATA / "series").splitlines():
        if entry := line.partition("#")[0].strip():
            topic, _, name = entry.partition("/")
            if not name or name in topics:
                problem = "is there twice" if name else "is not TOPIC/NAME"
                raise TorchPatchesError(f"{DATA / 'series'}: {entry} {problem}.")
            topics[name] = topic
    return topics


def patch_file(topic: str, name: str) -> Path:
    return DATA / "patches" / topic / f"{name}.patch"


def load_patch(topic: str, name: str) -> Patch:
    message, edits = read_mail(patch_file(topic, name))
    own, shared = (
        tuple(
            FileDiff.creating(path, read_file(DATA / "modules" / path))
            for path in message.values(trailer)
        )
        for trailer in ("Adds", "Uses")
    )
    backports = {}
    for file in DATA.glob(f"backports/*/{name}.patch"):
        note, diffs = read_mail(file)
        replaces = dict(value.split() for value in note.values("Replaces"))
        backports[parse_release(file.parent.name)] = Backport(replaces, diffs)
    return Patch(name, message, own + edits, backports, topic=topic, shared=shared)


def load_own_series() -> list[Patch]:
    return [load_patch(topic, name) for name, topic in series_topics().items()]


def with_requirements(patches: Sequence[Patch], names: Iterable[str]) -> list[Patch]:
    wanted = set(names)
    for patch in reversed(patches):
        if patch.name in wanted:
            wanted.update(patch.requires)
    return [patch for patch in patches if patch.name in wanted]


def read_mail(file: Path) -> tuple[Message, tuple[FileDiff, ...]]:
    text = read_file(file)
    try:
        return Message.from_mail(text), parse_diffs(diff_part(text))
    except TorchPatchesError as error:
        raise TorchPatchesError(f"{file}: {error}") from None


def read_file(file: Path) -> str:
    try:
        return decode(file.read_bytes()).removeprefix("\ufeff").replace("\r\n", "\n")
    except OSError as error:
        raise TorchPatchesError(f"cannot read {file}: {error.strerror}") from None
