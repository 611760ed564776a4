"""A patch, and the forms that it takes on different releases."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from torch_patches.diff.mail import Message
from torch_patches.diff.unified import FileDiff
from torch_patches.errors import TorchPatchesError
from torch_patches.stack.installed import parse_release, Release


@dataclass(frozen=True)
class Backport:
    # The main patch's files that are left aside: path -> their diff's fingerprint.
    replaces: dict[str, str]
    diffs: tuple[FileDiff, ...]

    @property
    def omits_files(self) -> bool:
        return not set(self.replaces) <= {diff.path for diff in self.diffs}


@dataclass(frozen=True)
class Variant:
    backport: Release | None
    diffs: tuple[FileDiff, ...]


@dataclass(frozen=True)
class Patch:
    name: str
    message: Message
    diffs: tuple[FileDiff, ...]  # new modules first
    backports: dict[Release, Backport] = field(default_factory=dict)
    user_file: str | None = None  # where `torch-patches add` stored it
    topic: str = ""
    # Modules that other patches ship too. The first one to apply brings them.
    shared: tuple[FileDiff, ...] = ()

    @property
    def requires(self) -> list[str]:
        return self.message.values("Requires")

    @property
    def test(self) -> str:
        """Its path in the repository. A user's patch has none."""
        return self.topic and f"test/patches/{self.topic}/test_{self.name}.py"

    def needs(self, variant: Variant) -> Iterator[tuple[str, str]]:
        """What a form relies on outside its hunks: a path, and a text in that file."""
        for value in [] if self.user_file else self.message.values("Needs"):
            if len(fields := value.split(maxsplit=2)) != 3:
                raise TorchPatchesError(f"{self.name}: Needs: takes X.Y PATH TEXT.")
            since, path, text = fields
            if variant.backport is None or variant.backport >= parse_release(since):
                yield path, text

    def variant(self, release: Release | None) -> Variant:
        if release is None:
            return Variant(None, self.diffs)
        backport = self.backports[release]
        kept = tuple(diff for diff in self.diffs if diff.path not in backport.replaces)
        return Variant(release, kept + backport.diffs)

    def variant_for(self, release: Release) -> Variant:
        """A backport serves its release and older ones, down to the next backport."""
        serving = (backport for backport in self.backports if backport >= release)
        return self.variant(min(serving, default=None))

    def variants(self, release: Release) -> Iterator[Variant]:
        """The forms to try on a release, in order.

        The one meant for it leads, since the main patch can fit as text and yet
        call what that release lacks. A backport that omits a file is no fallback:
        it could fit a changed nightly without fixing it.
        """
        meant = self.variant_for(release)
        yield meant
        whole = [
            r for r, backport in self.backports.items() if not backport.omits_files
        ]
        for other in (None, *sorted(whole, reverse=True)):
            if other != meant.backport:
                yield self.variant(other)

    def stale_files(self, release: Release) -> list[str]:
        """The files whose main diff has changed since a backport replaced it."""
        current = {diff.path: diff.fingerprint() for diff in self.diffs}
        replaces = self.backports[release].replaces
        return [path for path, seen in replaces.items() if current.get(path) != seen]
