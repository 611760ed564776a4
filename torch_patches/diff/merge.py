"""Three-way merge, for a user's change to a file that the series changes too."""

from dataclasses import replace
from itertools import groupby

from torch_patches.diff.compare import find_edits
from torch_patches.diff.matching import Mismatch, Read
from torch_patches.diff.unified import FileDiff, Hunk, split_lines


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
    """Edits may not share a line or add lines at the same place.

    They may touch if one keeps its indentation. Otherwise a line could land in a
    block that the other edit opens.
    """
    if ours in (base, theirs):
        return theirs
    if theirs == base:
        return ours
    if base is None or ours is None or theirs is None:
        raise Mismatch(path, "is made or removed by another patch")
    old = split_lines(base)
    # By result, since one insertion can be found on either side of a blank line.
    edits = {}
    for new in map(split_lines, (theirs, ours)):
        for edit in find_edits(old, new):
            start, stop = edit.old.start, edit.old.stop
            text = "".join(new[edit.new.start : edit.new.stop])
            edits["".join([*old[:start], text, *old[stop:]])] = start, stop, text
    merged, previous, reshaped_until = [], (-1, 0), -1
    for start, stop, text in sorted(edits.values()):
        reshapes = _indents(old[start:stop]) != _indents(split_lines(text))
        if (
            start < previous[1]
            or (start, stop) == previous
            or (reshapes and start == reshaped_until)
        ):
            raise Mismatch(
                path, f"is changed by another patch too, at line {start + 1}"
            )
        merged += [*old[previous[1] : start], text]
        previous, reshaped_until = (start, stop), stop if reshapes else -1
    return "".join(merged + old[previous[1] :])


def with_stock_context(diff: FileDiff, read_stock: Read) -> FileDiff:
    """Drop a hunk's context on a side where it has lines that stock torch lacks.

    Those came from the series, whose lines may have changed since.
    """
    stock = set(split_lines(read_stock(diff.path) or ""))

    def trimmed(hunk: Hunk) -> Hunk:
        edits = [n for n, line in enumerate(hunk.lines) if line[0] != " "]
        if not edits:
            return hunk
        start, stop = edits[0], edits[-1] + 1
        above, below = (
            side if all(line[1:] in stock for line in side) else ()
            for side in (hunk.lines[:start], hunk.lines[stop:])
        )
        short = Hunk((*above, *hunk.lines[start:stop], *below))
        # A mere addition may have followed on the dropped lines, and one line is no anchor.
        is_anchored = len(short.before) > len(above + below)
        has_enough = sum(bool(line.strip()) for line in short.before) >= 2
        return short if is_anchored and has_enough else hunk

    return replace(diff, hunks=tuple(map(trimmed, diff.hunks)))


def _indents(lines: list[str]) -> list[int]:
    widths = (len(line) - len(line.lstrip()) for line in lines if line.strip())
    return [width for width, _ in groupby(widths)]
