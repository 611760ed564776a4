"""Make diffs whose hunks the matcher can place: each has context enough to be unique."""

import difflib
import re
from dataclasses import dataclass

from torch_patches.diff.matching import occurrences
from torch_patches.diff.unified import blob_ids, FileDiff, Hunk, split_lines


_DEFINITION = re.compile(r"\s*(async def|def|class) ")


@dataclass(frozen=True)
class _Edit:
    old: range
    new: range


@dataclass
class _Group:
    """Edits that share a hunk, and its lines of context above and below."""

    edits: list[_Edit]
    above: int
    below: int

    def window(self, old_length: int) -> range:
        start = max(self.edits[0].old.start - self.above, 0)
        return range(start, min(self.edits[-1].old.stop + self.below, old_length))

    def widen(self, old: list[str]) -> None:
        """Add a line on the side with less text, as any line of context can go stale."""
        window = self.window(len(old))
        above = "".join(old[window.start : self.edits[0].old.start]).split()
        below = "".join(old[self.edits[-1].old.stop : window.stop]).split()
        if window.stop == len(old) or (window.start > 0 and len(above) <= len(below)):
            self.above += 1
        else:
            self.below += 1


def make_diff(
    path: str, before: str | None, after: str | None, context: int = 3
) -> FileDiff:
    blobs = blob_ids(before, after)
    if before is None:
        return FileDiff.creating(path, after or "")
    if after is None:
        hunks = FileDiff.creating(path, before).reversed().hunks
        return FileDiff(path, hunks, deletes=True, blobs=blobs)
    old, new = split_lines(before), split_lines(after)
    groups = [_Group([edit], context, context) for edit in find_edits(old, new)]
    while True:
        groups = _merge_overlapping(groups, len(old))
        hunks = tuple(_hunk(group, old, new) for group in groups)
        vague = [
            group
            for group, hunk in zip(groups, hunks)
            if len(hunk.before) < len(old) and not _is_unmistakable(hunk, old, new)
        ]
        if not vague:
            return FileDiff(path, hunks, blobs=blobs)
        for group in vague:
            group.widen(old)


def find_edits(old: list[str], new: list[str]) -> list[_Edit]:
    # SequenceMatcher is quadratic, and most of a patched file is unchanged.
    shortest = min(len(old), len(new))
    head = next((i for i in range(shortest) if old[i] != new[i]), shortest)
    rest = shortest - head
    tail = next((i for i in range(rest) if old[-1 - i] != new[-1 - i]), rest)
    matcher = difflib.SequenceMatcher(
        None, old[head : len(old) - tail], new[head : len(new) - tail]
    )
    return [
        _Edit(range(head + i1, head + i2), range(head + j1, head + j2))
        for tag, i1, i2, j1, j2 in matcher.get_opcodes()
        if tag != "equal"
    ]


def _merge_overlapping(groups: list[_Group], old_length: int) -> list[_Group]:
    merged: list[_Group] = []
    for group in groups:
        while merged and (
            merged[-1].window(old_length).stop >= group.window(old_length).start
        ):
            previous = merged.pop()
            group = _Group(previous.edits + group.edits, previous.above, group.below)
        merged.append(group)
    return merged


def _hunk(group: _Group, old: list[str], new: list[str]) -> Hunk:
    window = group.window(len(old))
    lines, position = [], window.start
    for edit in group.edits:
        lines += [f" {line}" for line in old[position : edit.old.start]]
        lines += [f"-{old[i]}" for i in edit.old] + [f"+{new[i]}" for i in edit.new]
        position = edit.old.stop
    lines += [f" {line}" for line in old[position : window.stop]]
    first = group.edits[0]
    new_start = window.start + first.new.start - first.old.start
    section = next((s for s in old[: window.start][::-1] if _DEFINITION.match(s)), "")
    return Hunk(
        tuple(lines), window.start + bool(old), new_start + bool(new), section.strip()
    )


def _is_unmistakable(hunk: Hunk, old: list[str], new: list[str]) -> bool:
    """Whether a hunk has one place, and tells the old text from the new."""
    before, after = hunk.before, hunk.after
    return (
        sum(bool(line.strip()) for line in before) >= 2
        and len(occurrences(before, old)) == 1 == len(occurrences(after, new))
        and len(occurrences(before, new)) == len(occurrences(before, after))
        and len(occurrences(after, old)) == len(occurrences(after, before))
    )
