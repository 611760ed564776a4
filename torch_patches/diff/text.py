"""Files as text, with every byte and line ending kept."""

import os


def decode(content: bytes) -> str:
    return content.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def read_text(path: str | os.PathLike[str]) -> str | None:
    """A file's text with its line endings intact, or None if there is no such file."""
    try:
        with open(path, "rb") as file:
            return decode(file.read())
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return None
