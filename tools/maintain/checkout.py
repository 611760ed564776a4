"""Turn patches into commits on a tree, merging where they do not fit."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from maintain.tree import Tree
from torch_patches.diff.mail import Message
from torch_patches.diff.matching import apply_diffs, Mismatch
from torch_patches.diff.text import decode, encode
from torch_patches.errors import TorchPatchesError
from torch_patches.stack.installed import InstalledTorch
from torch_patches.stack.patch import Patch
from torch_patches.stack.plan import fit, make_plan, Outcome, Texts
from torch_patches.stack.settings import Settings


_CONFLICT_MARKER = re.compile(r"^<{7} ", re.M)


def commit_message(patch: Patch) -> Message:
    return patch.message.without("Adds", "Base").plus(
        "Patch", f"{patch.topic}/{patch.name}"
    )


def check_out(folder: Path, patches: Sequence[Patch], torch: InstalledTorch) -> None:
    plan = make_plan(patches, torch, Settings())
    for outcome in plan.outcomes:
        if outcome.state == "conflict":
            raise TorchPatchesError(
                f"{outcome.patch.name} does not fit ({outcome.reason}). Use `rebase`."
            )
    tree = Tree.create(folder, torch)
    for outcome in plan.outcomes:
        if outcome.state == "applied":
            tree.write(outcome.after)
            tree.commit(commit_message(outcome.patch))


def rebase(tree: Tree, patches: Sequence[Patch], origin: InstalledTorch) -> None:
    """Commit the patches that a tree lacks. After a conflict, a new call goes on."""
    plan = make_plan(patches, origin, Settings())
    plan.require_no_conflict(origin.version)
    _finish_merge(tree)
    done = {commit.name for commit in tree.commits()}
    for known in plan.outcomes:
        if known.patch.name not in done:
            print(f"{known.patch.name}: {_carry_over(tree, known)}", flush=True)


def _carry_over(tree: Tree, known: Outcome) -> str:
    patch = known.patch
    outcome = fit(patch, tree.release, tree.read)
    stale = patch.stale_files(outcome.backport) if outcome.backport else []
    if outcome.state == "applied" and not stale:
        tree.write(outcome.after)
        tree.commit(commit_message(patch))
        return "fits"
    if outcome.state != "upstream":
        tree.write(_merge_patch(tree, known))
        if tree.is_dirty() or _pending(tree).exists():
            _pending(tree).write_text(str(commit_message(patch)))
            _finish_merge(tree)
            return "merged"
    return "dropped, as upstream has it"


def _merge_patch(tree: Tree, known: Outcome) -> Texts:
    """Take each file from this release's backport where that is current, else merge."""
    variant = known.patch.variant_for(tree.release)
    stale = known.patch.stale_files(variant.backport) if variant.backport else []
    diffs = [*variant.diffs, *(d for d in known.patch.shared if d.path in known.after)]
    texts: Texts = {}
    for path in dict.fromkeys([*known.after, *(diff.path for diff in diffs)]):
        try:
            if path in stale:
                raise Mismatch(path, "has a stale backport")
            texts |= apply_diffs((d for d in diffs if d.path == path), tree.read)
        except Mismatch:
            if path in known.after:
                texts[path] = _merge_file(
                    tree.read(path), known.before[path], known.after[path]
                )
            else:
                print(f"  the backport's edit to {path} no longer fits; make it again")
    return texts


def _merge_file(ours: str | None, base: str | None, theirs: str | None) -> str | None:
    if ours == base:
        return theirs
    with tempfile.TemporaryDirectory() as folder:
        sides = {
            "this torch": ours,
            "before the patch": base,
            "after the patch": theirs,
        }
        for name, text in sides.items():
            Path(folder, name).write_bytes(encode(text or ""))
        command = ["git", "merge-file", "--stdout", "--diff3", *sides]
        done = subprocess.run(command, cwd=folder, capture_output=True)
    if not 0 <= done.returncode < 128:  # below that, the number of conflicts
        raise TorchPatchesError(f"git merge-file: {decode(done.stderr).strip()}")
    return decode(done.stdout)


def _pending(tree: Tree) -> Path:
    return tree.folder / ".git" / "PENDING_PATCH"


def _finish_merge(tree: Tree) -> None:
    if not _pending(tree).exists():
        if tree.is_dirty():
            raise TorchPatchesError(f"{tree.folder} has uncommitted changes.")
        return
    message = Message.from_commit(_pending(tree).read_text())
    changed = tree.git("ls-files", "--modified", "--others", "--exclude-standard")
    changed += tree.git("diff", "--cached", "--name-only")
    paths = sorted(set(changed.splitlines()))
    if marked := [p for p in paths if _CONFLICT_MARKER.search(tree.read(p) or "")]:
        raise TorchPatchesError(
            f"{message.values('Patch')[0]} conflicts in {', '.join(marked)}. Resolve "
            f"the markers under {tree.folder}, without committing, and run this again."
        )
    tree.commit(message)
    _pending(tree).unlink()
