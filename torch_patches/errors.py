"""What the tool raises and warns with."""

from collections.abc import Iterable


class TorchPatchesError(RuntimeError):
    """A failure with a message for the user.

    Not an ImportError, which callers of ``import torch`` often swallow.
    """


class UsageError(TorchPatchesError):
    """The user asked for something that does not exist; never only a warning."""


class TorchPatchesWarning(RuntimeWarning):
    """The imported torch lacks patches that were asked for."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    import difflib

    nearest = difflib.get_close_matches(word, list(choices), n=1, cutoff=0.7)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
