"""Where this package is, and the Python environment that it belongs to."""

import contextlib
import os
import site
import sys


PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def environment_root() -> str:
    in_user_site = site.USER_SITE and PACKAGE.startswith(site.USER_SITE + os.sep)
    return site.getuserbase() if in_user_site else _lasting_prefix()


def _lasting_prefix() -> str:
    """``uv run --with`` runs in a passing prefix, which names the one under it."""
    with contextlib.suppress(FileNotFoundError):
        with open(os.path.join(sys.prefix, "pyvenv.cfg"), "rb") as file:
            for key, _, value in (line.partition(b"=") for line in file):
                if key.strip() == b"extends-environment":
                    return os.fsdecode(value.strip())
    return sys.prefix
