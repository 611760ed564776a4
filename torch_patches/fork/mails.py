"""Turn applied patches into whole commits, as mails for ``git am``."""

from pathlib import Path

from torch_patches.diff.compare import make_diff
from torch_patches.diff.mail import format_mail
from torch_patches.diff.matching import apply_diff
from torch_patches.diff.text import encode
from torch_patches.diff.unified import FileDiff
from torch_patches.errors import TorchPatchesError
from torch_patches.fork.test_files import fork_test
from torch_patches.stack.installed import (
    check_supported,
    InstalledTorch,
    parse_release,
    Release,
)
from torch_patches.stack.names import select
from torch_patches.stack.patch import Patch
from torch_patches.stack.plan import make_plan, Outcome, skip_reasons
from torch_patches.stack.settings import Settings
from torch_patches.user.loading import load_series


Commit = tuple[Patch, list[FileDiff]]


def installed_commits(
    torch: InstalledTorch, names: list[str], settings: Settings
) -> list[Commit]:
    patches = load_series()
    plan = make_plan(patches, torch, _selection(patches, names, settings))
    plan.require_no_conflict(torch.version)
    return [(o.patch, _exact_diffs(o)) for o in plan.outcomes if o.state != "skipped"]


def release_commits(version: str, names: list[str], settings: Settings) -> list[Commit]:
    release, patches = parse_release(version), load_series()
    check_supported(version)
    skipped = skip_reasons(patches, _selection(patches, names, settings))
    commits = []
    shipped: set[str] = set()
    for patch in (patch for patch in patches if patch.name not in skipped):
        diffs = _stored_diffs(patch, release)
        shared = [d for d in patch.shared if diffs and d.path not in shipped]
        shipped.update(diff.path for diff in shared)
        commits.append((patch, shared + diffs))
    return commits


def _selection(patches: list[Patch], names: list[str], settings: Settings) -> Settings:
    """Names on the command line overrule the environment's choice."""
    select(patches, names)  # so that an error blames no variable
    return Settings(only=tuple(names)) if names else settings._replace(enabled=True)


def _exact_diffs(outcome: Outcome) -> list[FileDiff]:
    """A patch as it applied, with git's usual context, line numbers and blob ids."""
    return [
        make_diff(path, outcome.before[path], after)
        for path, after in outcome.after.items()
        if after != outcome.before[path]
    ]


def _stored_diffs(patch: Patch, release: Release) -> list[FileDiff]:
    """A patch as it is kept for a release, for when that torch is not at hand."""
    modules: dict[str, FileDiff] = {}
    edits = []
    for diff in patch.variant_for(release).diffs:
        if diff.creates:
            modules[diff.path] = diff
        elif diff.path in modules:  # a backport's edit to a module that the patch adds
            text = apply_diff(diff, apply_diff(modules[diff.path], None))
            modules[diff.path] = FileDiff.creating(diff.path, text or "")
        else:  # git takes a second diff of one file on top of the first
            edits.append(diff)
    return [*modules.values(), *edits]


def write_mails(
    folder: Path, commits: list[Commit], release: Release | None = None
) -> list[Path]:
    mails = {}
    for number, (patch, diffs) in enumerate(commits, 1):
        message = patch.message.without("Adds", "Base", "Needs", "Uses")
        if patch.test:
            path, text = fork_test(patch, release)
            diffs = [*diffs, FileDiff.creating(path, text)]
            message = message.plus("Test", path)
        mail = format_mail(message, diffs, f"{number}/{len(commits)}")
        mails[folder / f"{number:04}-{patch.name}.patch"] = encode(mail)
    # `git am DIR/*.patch` would take these too, and they may be the user's work.
    for file in sorted(folder.glob("*.patch")):
        if mails.get(file) != file.read_bytes():
            raise TorchPatchesError(
                f"{folder} already holds other patches, such as {file.name}. "
                "Export into an empty folder."
            )
    folder.mkdir(parents=True, exist_ok=True)
    for file, content in mails.items():
        file.write_bytes(content)
    return list(mails)
