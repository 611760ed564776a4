"""Unified diffs: the model, and its text form."""

import hashlib
import re
from dataclasses import dataclass

import unidiff

from torch_patches.diff.text import encode
from torch_patches.errors import TorchPatchesError


_NO_FILE = "/dev/null"
_NO_NEWLINE = "\\ No newline at end of file\n"
_OPPOSITE = {"+": "-", "-": "+", " ": " "}


def split_lines(text: str) -> list[str]:
    """Lines with their endings. ``str.splitlines`` also breaks at form feeds."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


@dataclass(frozen=True)
class Hunk:
    lines: tuple[str, ...]  # each starts with " ", "-" or "+"
    old_start: int = 0
    new_start: int = 0
    section: str = ""

    @property
    def before(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "+"]

    @property
    def after(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "-"]

    def reversed(self) -> "Hunk":
        lines = tuple(_OPPOSITE[line[0]] + line[1:] for line in self.lines)
        return Hunk(lines, self.new_start, self.old_start, self.section)

    def __str__(self) -> str:
        old = f"{self.old_start},{len(self.before)}"
        new = f"{self.new_start},{len(self.after)}"
        header = f"@@ -{old} +{new} @@ {self.section}".rstrip()
        body = (s if s.endswith("\n") else f"{s}\n{_NO_NEWLINE}" for s in self.lines)
        return f"{header}\n{''.join(body)}"


@dataclass(frozen=True)
class FileDiff:
    path: str
    hunks: tuple[Hunk, ...]
    creates: bool = False
    deletes: bool = False
    blobs: str = ""  # git's "old..new" ids, with which `git am -3` can merge

    @classmethod
    def creating(cls, path: str, text: str) -> "FileDiff":
        lines = tuple(f"+{line}" for line in split_lines(text))
        hunks = (Hunk(lines, 0, 1),) if lines else ()
        return cls(path, hunks, creates=True, blobs=blob_ids(None, text))

    def reversed(self) -> "FileDiff":
        hunks = tuple(hunk.reversed() for hunk in self.hunks)
        return FileDiff(self.path, hunks, self.deletes, self.creates)

    def fingerprint(self) -> str:
        """Identifies the change itself, whatever its context and position."""
        edits = (line for hunk in self.hunks for line in hunk.lines if line[0] != " ")
        return hashlib.sha256(encode("".join(sorted(edits)))).hexdigest()[:12]

    def __str__(self) -> str:
        text = f"diff --git a/{self.path} b/{self.path}\n"
        if self.creates or self.deletes:
            text += f"{'new' if self.creates else 'deleted'} file mode 100644\n"
        if self.blobs:
            mode = "" if self.creates or self.deletes else " 100644"
            text += f"index {self.blobs}{mode}\n"
        if self.hunks:
            text += f"--- {_NO_FILE if self.creates else 'a/' + self.path}\n"
            text += f"+++ {_NO_FILE if self.deletes else 'b/' + self.path}\n"
        return text + "".join(map(str, self.hunks))


def blob_ids(before: str | None, after: str | None) -> str:
    def blob_id(text: str | None) -> str:
        if text is None:
            return "0" * 40
        content = encode(text)
        blob = b"blob %d\0%b" % (len(content), content)
        return hashlib.sha1(blob, usedforsecurity=False).hexdigest()

    return f"{blob_id(before)}..{blob_id(after)}"


def parse_patch_set(text: str) -> unidiff.PatchSet:
    try:
        return unidiff.PatchSet(split_lines(text))
    except unidiff.UnidiffParseError as error:
        cause = str(error).strip()
        raise TorchPatchesError(
            f"the diff is truncated or malformed ({cause})"
        ) from None


def to_file_diff(parsed: unidiff.PatchedFile, path: str) -> FileDiff:
    index = re.search(r"^index (\w+\.\.\w+)", str(parsed.patch_info or ""), re.M)
    return FileDiff(
        path,
        tuple(map(_to_hunk, parsed)),
        creates=parsed.source_file == _NO_FILE,
        deletes=parsed.target_file == _NO_FILE,
        blobs=index[1] if index else "",
    )


def _to_hunk(parsed: unidiff.patch.Hunk) -> Hunk:
    lines: list[str] = []
    for line in parsed:
        if line.line_type in _OPPOSITE:
            lines.append(line.line_type + line.value)
        elif line.line_type == "\\" and lines:
            lines[-1] = lines[-1].removesuffix("\n")
    section = parsed.section_header.strip()
    return Hunk(tuple(lines), parsed.source_start, parsed.target_start, section)


def parse_diffs(text: str) -> tuple[FileDiff, ...]:
    return tuple(to_file_diff(file, file.path) for file in parse_patch_set(text))
