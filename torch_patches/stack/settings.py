"""The environment variables that choose patches."""

import os
from typing import NamedTuple

from torch_patches.errors import UsageError


_OFF = ("0", "off", "false", "no")
_ON = ("", "1", "on", "true", "yes", "strict")


class Settings(NamedTuple):
    enabled: bool = True
    strict: bool = False
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()

    @classmethod
    def from_environment(cls) -> "Settings":
        mode = os.environ.get("TORCH_PATCHES", "").strip().lower()
        if mode not in _OFF + _ON:
            raise UsageError(
                f"TORCH_PATCHES is {mode!r}, but must be 0, 1 or strict. "
                "Patch names go in TORCH_PATCHES_ONLY or TORCH_PATCHES_SKIP."
            )
        return cls(
            enabled=mode in _ON,
            strict=mode == "strict",
            only=_names("TORCH_PATCHES_ONLY"),
            skip=_names("TORCH_PATCHES_SKIP"),
        )


def _names(variable: str) -> tuple[str, ...]:
    return tuple(sorted(set(os.environ.get(variable, "").replace(",", " ").split())))
