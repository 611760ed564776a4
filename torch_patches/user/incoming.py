"""Read a patch from elsewhere: GitHub's .diff or .patch, ``git diff`` or ``diff -u``."""

import codecs
import re
from dataclasses import dataclass, field, replace

import unidiff

from torch_patches.diff.mail import Message
from torch_patches.diff.text import decode
from torch_patches.diff.unified import (
    FileDiff,
    parse_patch_set,
    split_lines,
    to_file_diff,
)
from torch_patches.errors import TorchPatchesError
from torch_patches.user.incoming_paths import is_in_torch, is_wanted, repository_path


MAX_BYTES = 5_000_000
_MAIL_START = re.compile(r"^(?=From [0-9a-f]{40,64} \w{3} \w{3} )", re.M)
_DIFF_START = re.compile(r"^(diff -|--- .*\n\+\+\+ |Binary files )", re.M)
_NUMBERING = re.compile(r"^Subject: \[PATCH[^]]*?(\d+)/(\d+)\]", re.M)
_FILE_COUNT = re.compile(
    r"^ (\d+) files? changed(?:, (\d+) insertions?\(\+\))?(?:, (\d+) deletions?\(-\))?$",
    re.M,
)
# Notes may stand between the line that ends the message and the summary.
_SUMMARY = re.compile(r"^---\n((?!---$|diff -).*\n)*? \d+ files? changed", re.M)
_CUT_SUMMARY = re.compile(r"^---(?:\n .*)*\n?\Z", re.M)
_SEPARATOR = re.compile(r"^---\n+(?=diff -)", re.M)
_HEADER_LINE = re.compile(r"(--- |\+\+\+ )\S|-- ?$|@@ -\d+(,\d+)? \+\d+(,\d+)? @@")
# A plain rename, a change of mode, or an empty file (blob e69de29) made or deleted.
_NEEDS_NO_HUNK = re.compile(
    r"^(similarity index 100%|new mode |index 0+\.\.e69de29|index e69de29\w*\.\.0+$)",
    re.M,
)
_USUAL_CONTEXT = 3


@dataclass(frozen=True)
class Change:
    diff: FileDiff
    source: str  # differs from the diff's path in a rename or a copy
    keeps_source: bool


@dataclass
class IncomingPatch:
    subjects: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    empty_commits: list[str] = field(default_factory=list)


def read_incoming_patch(content: bytes) -> IncomingPatch:
    text = _to_text(content)
    patch = IncomingPatch()
    numbers = [(int(n), int(total)) for n, total in _NUMBERING.findall(text)]
    if len(numbers) > 1 and numbers[-1][0] < numbers[-1][1]:
        raise _truncated(f"it ends at commit {numbers[-1][0]} of {numbers[-1][1]}")
    has_summaries = bool(_SUMMARY.search(text))
    for part in filter(str.strip, _MAIL_START.split(text)):
        if _MAIL_START.match(part):
            subject = Message.from_mail(part).subject
            part = _past_the_message(part, has_summaries)
            (patch.subjects if part else patch.empty_commits).append(subject)
        for file in _parse_files(part) if part else ():
            _take(file, patch)
    if not patch.changes:
        only = f", only {', '.join(patch.left_out)}" if patch.left_out else ""
        raise TorchPatchesError(f"it changes no file of torch{only}")
    return patch


def _to_text(content: bytes) -> str:
    if len(content) > MAX_BYTES:
        raise TorchPatchesError(f"it is over the limit of {MAX_BYTES // 10**6} MB")
    # PowerShell's > writes UTF-16.
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", "replace")
    else:
        text = decode(content.removeprefix(codecs.BOM_UTF8))
    if not text.strip():
        raise TorchPatchesError("it is empty")
    if "\0" in text:
        raise TorchPatchesError("it is a binary file, not a diff")
    return re.sub(r"\r+(\n|\Z)", "\n", text)


def _truncated(evidence: str) -> TorchPatchesError:
    return TorchPatchesError(f"it is truncated or malformed: {evidence}")


def _past_the_message(mail: str, has_summaries: bool) -> str:
    """A mail's summary and diff; nothing for an empty commit. Its message may quote both."""
    ends = list((_SUMMARY if has_summaries else _SEPARATOR).finditer(mail))
    if ends:
        rest = mail[ends[-1].start() :]
    elif has_summaries:
        rest = next(iter(_CUT_SUMMARY.findall(mail)), "")
    else:
        rest = mail if _DIFF_START.search(mail) else ""
    if rest and not _DIFF_START.search(rest):
        raise _truncated("a commit in it has no diff")
    return rest


def _parse_files(part: str) -> unidiff.PatchSet:
    start = _DIFF_START.search(part)
    if start is None:
        raise TorchPatchesError("it holds no unified diff")
    lines = split_lines(part[start.start() :])
    if not lines[-1].endswith("\n"):
        if lines[-1].startswith(("+", "-")) and lines[-1].strip() != "--":
            raise _truncated("it ends in the middle of a line")
        lines[-1] += "\n"
    files = _parse_with_lost_blank_lines(lines)
    _check_all_lines_were_read(lines, files)
    if counted := _FILE_COUNT.search(part, 0, start.start()):
        expected = tuple(int(count or 0) for count in counted.groups())
        if expected > (len(files), files.added, files.removed):
            raise _truncated(
                f"it holds less than its summary says ({counted[0].strip()})"
            )
    return files


def _parse_with_lost_blank_lines(lines: list[str]) -> unidiff.PatchSet:
    """Editors drop blank lines at the end of a file, context lines among them."""
    try:
        return parse_patch_set("".join(lines))
    except TorchPatchesError:
        if lines[-1].startswith(("@@", "-")):
            raise
        return parse_patch_set("".join(lines) + "\n" * _USUAL_CONTEXT)


def _check_all_lines_were_read(lines: list[str], files: unidiff.PatchSet) -> None:
    """unidiff skips what it does not understand, which would lose part of a patch."""
    read = {line.diff_line_no for file in files for hunk in file for line in hunk}
    for number, line in enumerate(lines, 1):
        if number not in read and line[0] in "+-@" and not _HEADER_LINE.match(line):
            raise _truncated(f"{line.strip()!r} belongs to no hunk")
    last = lines[-1].strip()
    if len(lines) not in read and last and last != "--":
        if last.startswith(("--- ", "+++ ", "diff ")) or "diff --git".startswith(last):
            raise _truncated("it ends in a file's header")


def _take(file: unidiff.PatchedFile, patch: IncomingPatch) -> None:
    header = str(file.patch_info or "")
    names = [n for n in (file.target_file, file.source_file) if n != "/dev/null"]
    paths = [repository_path(name) for name in names]
    if not paths:
        raise _truncated("a diff in it names no file")
    moved = re.search(r"^(rename|copy) from ", header, re.M)
    if not moved and "diff --git" not in header:
        # `diff -u` names any two files, such as x.py and x.py.new.
        paths = sorted(filter(is_in_torch, paths), key=len)[:1] or paths
    if not any(map(is_wanted, paths)):
        patch.left_out += [] if paths[0] in patch.left_out else [paths[0]]
        return
    if not all(map(is_in_torch, paths)):
        raise TorchPatchesError(f"it moves {paths[-1]} into or out of torch's folder")
    if file.is_binary_file:
        raise TorchPatchesError(f"it is a binary patch ({paths[0]})")
    if file.is_symlink:
        raise TorchPatchesError(f"it makes {paths[0]} a symbolic link")
    if not file and not _NEEDS_NO_HUNK.search(header):
        raise _truncated(f"the diff of {paths[0]} has no hunk")
    diff = to_file_diff(file, paths[0])
    if "diff --git" not in header:  # `diff -N` marks these only by an empty side
        diff = replace(diff, creates=file.is_added_file, deletes=file.is_removed_file)
    source = paths[-1] if moved else paths[0]
    patch.changes.append(Change(diff, source, not moved or moved[1] == "copy"))
