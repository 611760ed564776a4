"""Turn a tree's commits back into patches, modules and backports."""

from dataclasses import replace
from pathlib import Path

from maintain import REPOSITORY
from maintain.new_patch import check_snake_case
from maintain.tree import Commit, STOCK, Tree
from torch_patches.diff.compare import make_diff
from torch_patches.diff.mail import format_mail, Message
from torch_patches.diff.matching import apply_diff, apply_diffs, Mismatch, Read
from torch_patches.diff.text import encode
from torch_patches.diff.unified import FileDiff
from torch_patches.errors import TorchPatchesError
from torch_patches.stack.installed import format_release, parse_release, Release
from torch_patches.stack.names import select
from torch_patches.stack.patch import Backport, Patch
from torch_patches.stack.plan import layered, make_plan, Texts
from torch_patches.stack.series import (
    DATA,
    load_own_series,
    load_patch,
    patch_file,
    series_topics,
)
from torch_patches.stack.settings import Settings


# The least that `git am` accepts. The differ adds more until a hunk is unique, and
# each line beyond that is one more that upstream can change.
CONTEXT = 1


class Change:
    """What one commit does to the files of a tree."""

    def __init__(self, tree: Tree, commit: Commit) -> None:
        self.before, self.after = tree.changes(commit)
        self.read_before: Read = layered(
            self.before, lambda path: tree.read_at(f"{commit.revision}^", path)
        )
        # A shared module is no part of the diff, whichever commit made or edited it.
        self.shared = {path: tree.read(path) for path in commit.message.values("Uses")}
        for path, text in self.shared.items():
            if text is None:
                raise TorchPatchesError(f"{commit.name} uses {path}, which is missing.")
            self.after.pop(path, None)
        for path in self.after:
            if not path.startswith("torch/"):
                raise TorchPatchesError(
                    f"{commit.name} changes {path}. A tree holds torch/ alone; "
                    "tests live in this repository's test/."
                )

    def diff(self, path: str) -> FileDiff:
        return make_diff(path, self.before[path], self.after[path], CONTEXT)

    def is_made_by(self, diffs: tuple[FileDiff, ...], only: str | None = None) -> bool:
        expected: Texts = {p: t for p, t in self.after.items() if only in (None, p)}
        try:
            chosen = (diff for diff in diffs if only in (None, diff.path))
            return apply_diffs(chosen, self.read_before) == expected
        except Mismatch:
            return False


class _Stock:
    def __init__(self, tree: Tree) -> None:
        self.release, self._tree = tree.release, tree

    def read(self, path: str) -> str | None:
        return self._tree.read_at(STOCK, path)


def write_back(tree: Tree, names: list[str], refresh: bool) -> None:
    if tree.is_dirty():
        files = tree.git("status", "--short").rstrip()
        raise TorchPatchesError(f"{tree.folder} has uncommitted changes:\n{files}")
    commits = tree.commits()
    patches = [Patch(c.name, c.message, (), topic=c.topic) for c in commits]
    chosen = {patch.name for patch in select(patches, names, " in the tree") or patches}
    for commit in (commit for commit in commits if commit.name in chosen):
        check_snake_case(commit.topic, commit.name)
        change, topic = Change(tree, commit), series_topics().get(commit.name)
        old = load_patch(topic, commit.name) if topic else None
        if topic not in (None, commit.topic):
            raise TorchPatchesError(
                f"{commit.name} is in the topic {topic}. To move it, move its patch and "
                "its test, and edit the series file."
            )
        if old is None or tree.release >= base_release(old):
            _write_main(commit, change, tree.release, old, refresh)
        else:
            _write_backport(old, change, tree.release, refresh)
        if old is None:
            _add_to_series(commit)
            _check_place(commit, tree)


def _add_to_series(commit: Commit) -> None:
    """After the last patch of its topic, or after the last one that it requires."""
    lines = (DATA / "series").read_text().splitlines()
    earlier = [
        number
        for number, line in enumerate(lines, 1)
        if line.startswith(f"{commit.topic}/")
        or line.partition("/")[2] in commit.message.values("Requires")
    ]
    lines.insert(max(earlier, default=len(lines)), f"{commit.topic}/{commit.name}")
    _put(DATA / "series", "".join(f"{line}\n" for line in lines))


def _check_place(commit: Commit, tree: Tree) -> None:
    """Its commit came after all patches, but its place in the series may not."""
    plan = make_plan(patches := load_own_series(), _Stock(tree), Settings())
    place = [patch.name for patch in patches].index(commit.name)
    if (outcome := plan.outcomes[place]).mismatch:
        path = outcome.mismatch.path
        later = [
            p.name for p in patches[place + 1 :] for d in p.diffs if d.path == path
        ]
        raise TorchPatchesError(
            f"{commit.name} does not fit at its place in the series ({outcome.reason}). "
            f"Later patches change that file: {', '.join(later)}. Add `Requires:` for the "
            "one that it builds on, and move its line in the series below that one's."
        )


def base_release(patch: Patch) -> Release:
    return parse_release(next(iter(patch.message.values("Base")), "(no Base trailer)"))


def _write_main(
    commit: Commit, change: Change, release: Release, old: Patch | None, refresh: bool
) -> None:
    added = [path for path in change.after if change.before[path] is None]
    message = commit.message.without("Adds", "Base").plus("Adds", *added)
    message = message.plus("Base", format_release(release))
    kept = old.diffs if old and not refresh else ()
    edits = tuple(
        next(d for d in kept if d.path == path)
        if change.is_made_by(kept, only=path)
        else change.diff(path)
        for path in change.after
        if path not in added
    )
    modules = {path: change.after[path] for path in added} | change.shared
    for path, text in modules.items():
        _put(DATA / "modules" / path, text)
    for path in set(old.message.values("Adds") if old else ()) - set(modules):
        _put(DATA / "modules" / path, None)
    _put(patch_file(commit.topic, commit.name), format_mail(message, edits))
    if old is not None and release > base_release(old):
        _keep_older_releases(old, load_patch(commit.topic, commit.name))


def _keep_older_releases(old: Patch, new: Patch) -> None:
    """When a patch moves to a newer release, its earlier forms become backports."""
    for release in sorted({base_release(old), *old.backports}, reverse=True):
        forms = old.variant_for(release).diffs
        replaces: dict[str, str] = {}
        diffs = []
        for path in dict.fromkeys(diff.path for diff in (*new.diffs, *forms)):
            main = [diff for diff in new.diffs if diff.path == path]
            form = [diff for diff in forms if diff.path == path]
            if _content(main) == _content(form):
                continue
            if main and form and main[0].creates and form[0].creates:
                module = apply_diffs(form, lambda _: None)[path]
                diffs.append(
                    make_diff(path, apply_diff(main[0], None), module, CONTEXT)
                )
            else:
                replaces |= {diff.path: diff.fingerprint() for diff in main}
                diffs += form
        if replaces or diffs or release in old.backports:
            _put_backport(new, release, Backport(replaces, tuple(diffs)))


def _content(diffs: list[FileDiff]) -> list[tuple[str, ...]]:
    return [hunk.lines for diff in diffs for hunk in diff.hunks]


def _write_backport(
    patch: Patch, change: Change, release: Release, refresh: bool
) -> None:
    def serves(candidate: Patch) -> bool:
        variant = candidate.variant_for(release)
        is_stale = variant.backport and candidate.stale_files(variant.backport)
        return not is_stale and change.is_made_by(variant.diffs)

    newer = {r: backport for r, backport in patch.backports.items() if r != release}
    if serves(replace(patch, backports=newer)):
        _put(_backport_file(patch.name, release), None)
        return
    if not refresh and serves(patch):
        return
    main = {diff.path: diff for diff in patch.diffs}
    replaces, diffs = {}, []
    for path in sorted({*main, *change.after}):
        if path in main and change.is_made_by(patch.diffs, only=path):
            continue
        if path in main and main[path].creates and change.before.get(path, "") is None:
            module = apply_diff(main[path], None)
            diffs.append(make_diff(path, module, change.after[path], CONTEXT))
            continue
        if path in main:
            replaces[path] = main[path].fingerprint()
        if path in change.after:
            diffs.append(change.diff(path))
    _put_backport(patch, release, Backport(replaces, tuple(diffs)))


def _put_backport(patch: Patch, release: Release, backport: Backport) -> None:
    message = Message(f"Backport {patch.name} to {format_release(release)}").plus(
        "Replaces", *(f"{path} {seen}" for path, seen in backport.replaces.items())
    )
    _put(_backport_file(patch.name, release), format_mail(message, backport.diffs))


def _backport_file(name: str, release: Release) -> Path:
    return DATA / "backports" / format_release(release) / f"{name}.patch"


def _put(file: Path, text: str | None) -> None:
    content = None if text is None else encode(text)
    if content == (file.read_bytes() if file.exists() else None):
        return
    print(f"{'removed' if content is None else 'wrote'} {file.relative_to(REPOSITORY)}")
    if content is None:
        file.unlink()
    else:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
