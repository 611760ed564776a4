"""A patch's message, and the git mail that carries it with its diffs."""

import email
import email.policy
import re
from collections.abc import Iterable
from dataclasses import dataclass

from torch_patches.diff.unified import FileDiff


_TRAILER = re.compile(r"([A-Z][\w-]*): (.*)")
_AUTHOR = "torch-patches <noreply@torch-patches.invalid>"


@dataclass(frozen=True)
class Message:
    subject: str
    prose: str = ""
    trailers: tuple[tuple[str, str], ...] = ()

    @classmethod
    def from_commit(cls, text: str) -> "Message":
        subject, _, body = text.strip().partition("\n\n")
        prose, _, last = body.strip().rpartition("\n\n")
        matches = [_TRAILER.fullmatch(line) for line in last.split("\n")]
        subject = " ".join(subject.split())
        if not all(matches):
            return cls(subject, body.strip())
        return cls(subject, prose, tuple((m[1], m[2].strip()) for m in matches if m))

    @classmethod
    def from_mail(cls, text: str) -> "Message":
        head = re.split(r"^(?:---$|diff --git |--- )", text, maxsplit=1, flags=re.M)[0]
        headers, _, body = head.partition("\n\n")
        subject = email.message_from_string(headers, policy=email.policy.default).get(
            "Subject", ""
        )
        subject = re.sub(r"^\[PATCH[^]]*\]", "", subject).strip()
        return cls.from_commit(f"{subject or 'No subject'}\n\n{body}")

    def values(self, key: str) -> list[str]:
        return [value for name, value in self.trailers if name == key]

    def without(self, *keys: str) -> "Message":
        kept = tuple(trailer for trailer in self.trailers if trailer[0] not in keys)
        return Message(self.subject, self.prose, kept)

    def plus(self, key: str, *values: str) -> "Message":
        added = tuple((key, value) for value in values)
        return Message(self.subject, self.prose, self.trailers + added)

    def __str__(self) -> str:
        trailers = "\n".join(f"{key}: {value}" for key, value in self.trailers)
        return "\n\n".join(filter(None, (self.subject, self.prose, trailers))) + "\n"


def format_mail(message: Message, diffs: Iterable[FileDiff], number: str = "") -> str:
    """What ``git format-patch --zero-commit --no-stat`` writes, less the date."""
    subject, _, body = str(message).partition("\n")
    return (
        f"From {'0' * 40} Mon Sep 17 00:00:00 2001\n"
        f"From: {_AUTHOR}\n"
        f"Subject: [{f'PATCH {number}'.strip()}] {subject}\n"
        "Content-Type: text/plain; charset=UTF-8\n"
        f"{body or chr(10)}---\n{''.join(map(str, diffs))}"
    )


def diff_part(mail: str) -> str:
    return mail.partition("\n---\n")[2]
