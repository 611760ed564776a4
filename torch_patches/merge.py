"""Three-way merge, for a user's change to a file that the series changes too."""

from torch_patches.differ import find_edits
from torch_patches.diffs import split_lines
from torch_patches.matching import Mismatch, Read


def merge_texts(
    changed: dict[str, str | None], base: Read, onto: Read
) -> dict[str, str | None]:
    return {
        path: merge(path, base(path), onto(path), text)
        for path, text in changed.items()
    }


def merge(
    path: str, base: str | None, ours: str | None, theirs: str | None
) -> str | None:
    """Edits may touch, but not share a line or add lines at the same place."""
    if ours in (base, theirs):
        return theirs
    if theirs == base:
        return ours
    if base is None or ours is None or theirs is None:
        raise Mismatch(path, "is made or removed by another patch")
    old = split_lines(base)
    edits = {
        (edit.old.start, edit.old.stop, "".join(new[edit.new.start : edit.new.stop]))
        for new in map(split_lines, (ours, theirs))
        for edit in find_edits(old, new)
    }
    merged, previous = [], (-1, 0)
    for start, stop, text in sorted(edits):
        if start < previous[1] or (start, stop) == previous:
            raise Mismatch(
                path, f"is changed by another patch too, at line {start + 1}"
            )
        merged += [*old[previous[1] : start], text]
        previous = start, stop
    return "".join(merged + old[previous[1] :])
