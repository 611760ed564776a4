"""Apply a diff where each hunk matches exactly and exactly once, at any offset.

git and GNU patch take the nearest of several matches, and so can edit the wrong
copy of a repeated block.
"""

import difflib
from collections.abc import Callable, Iterable, Sequence

from torch_patches.diff.unified import FileDiff, Hunk, split_lines


Read = Callable[[str], str | None]  # path -> text, or None where there is no file


class Mismatch(Exception):
    def __init__(
        self,
        path: str,
        reason: str,
        number: int | None = None,
        expected: Sequence[str] = (),
        lines: Sequence[str] = (),
    ) -> None:
        super().__init__(f"{path}: {f'hunk {number} ' if number else ''}{reason}")
        self.path, self.reason, self.number = path, reason, number
        self.expected, self.lines = list(expected), list(lines)

    def nearest(self) -> tuple[int, str] | None:
        """The line number and text of the passage most like the expected one."""
        size, distinct = len(self.expected), set(self.lines)
        starts = set()
        for wanted in sorted(self.expected, key=len, reverse=True)[:5]:
            alike = difflib.get_close_matches(wanted, distinct, n=2, cutoff=0.5)
            offset = self.expected.index(wanted)
            starts |= {
                max(i - offset, 0) for i, s in enumerate(self.lines) if s in alike
            }
        if not starts:
            return None
        words = "".join(self.expected).split()

        def likeness(start: int) -> float:
            found = "".join(self.lines[start : start + size]).split()
            return difflib.SequenceMatcher(None, words, found, autojunk=False).ratio()

        best = max(sorted(starts), key=likeness)
        return best + 1, "".join(self.lines[best : best + size])


class Ambiguous(Mismatch):
    """A hunk matches in several places."""


def occurrences(block: list[str], lines: list[str]) -> list[int]:
    if not block:
        return list(range(len(lines) + 1))
    first, size = block[0], len(block)
    return [
        i for i, s in enumerate(lines) if s == first and lines[i : i + size] == block
    ]


def apply_diff(diff: FileDiff, text: str | None, by_line: bool = False) -> str | None:
    """``by_line`` takes a hunk that matches at its stated line, though it repeats."""
    if diff.creates and text is not None:
        raise Mismatch(diff.path, "exists already")
    if not diff.creates and text is None:
        raise Mismatch(diff.path, "does not exist")
    original = split_lines(text or "")
    lines = split_lines((text or "").replace("\r\n", "\n"))
    newline = "\r\n" if original and original[0].endswith("\r\n") else "\n"
    located = sorted(
        (_locate(diff.path, number, hunk, lines, by_line), number, hunk)
        for number, hunk in enumerate(diff.hunks, 1)
    )
    result, position = [], 0
    for start, number, hunk in located:
        if start < position:
            raise Mismatch(diff.path, "overlaps another", number, hunk.before, lines)
        result += original[position:start]
        position = start
        for line in hunk.lines:
            if line[0] == "+":
                result.append(line[1:].replace("\n", newline))
            elif line[0] == " ":
                result.append(original[position])
            position += line[0] != "+"
    patched = "".join(result + original[position:])
    if diff.deletes and patched:
        raise Mismatch(diff.path, "has lines that its deletion does not expect")
    return None if diff.deletes else patched


def _locate(path: str, number: int, hunk: Hunk, lines: list[str], by_line: bool) -> int:
    before = hunk.before
    found = occurrences(before, lines)
    if by_line and (stated := hunk.old_start - bool(before)) in found:
        found = [stated]
    if len(found) > 1:
        raise Ambiguous(path, f"matches in {len(found)} places", number, before, lines)
    if not found:
        raise Mismatch(path, "does not match", number, before, lines)
    # With context on one side only, an addition still matches after it is made.
    after = hunk.after
    if len(after) > len(before):
        for offset in occurrences(before, after):
            start = found[0] - offset
            if start >= 0 and lines[start : start + len(after)] == after:
                raise Mismatch(path, "is there already", number, before, lines)
    return found[0]


def is_at_stated_lines(diff: FileDiff, text: str | None) -> bool:
    lines = split_lines((text or "").replace("\r\n", "\n"))
    return all(
        hunk.old_start - bool(hunk.before) in occurrences(hunk.before, lines)
        for hunk in diff.hunks
    )


def apply_diffs(diffs: Iterable[FileDiff], read: Read) -> dict[str, str | None]:
    """The new text of each file that the diffs touch. All apply, or none."""
    texts: dict[str, str | None] = {}
    for diff in diffs:
        current = texts[diff.path] if diff.path in texts else read(diff.path)
        texts[diff.path] = apply_diff(diff, current)
    return texts


def undo_diffs(diffs: Sequence[FileDiff], read: Read) -> dict[str, str | None]:
    return apply_diffs((diff.reversed() for diff in reversed(diffs)), read)
