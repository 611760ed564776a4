"""The arguments and exit status of the ``torch-patches`` command."""

import argparse
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from torch_patches.cli import bisect, check, commands, prove
from torch_patches.errors import TorchPatchesError
from torch_patches.user.incoming import MAX_BYTES


_EPILOG = """\
environment:
  TORCH_PATCHES=0         import stock torch
  TORCH_PATCHES=strict    fail, rather than warn, if a patch cannot be applied
  TORCH_PATCHES_SKIP=a,b  leave out these patches or topics, and those that require them
  TORCH_PATCHES_ONLY=a,b  apply only these patches or topics, and those that they require
  TORCH_PATCHES_CACHE     the folder for overlays
  TORCH_PATCHES_USER_DIR  the folder for the patches that you add

exit status: 0 on success, 1 on a finding such as a patch in conflict, 2 on an error"""


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="torch-patches",
        description="Check exported models, and manage the patches that `import torch` applies.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    subparsers = parser.add_subparsers(
        title="commands", metavar="COMMAND", required=True
    )

    def command(
        run: Callable[[argparse.Namespace], int],
        summary: str,
        details: str = "",
        name: str = "",
    ) -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}. {details}"
        subparser = subparsers.add_parser(
            name or run.__name__, help=summary, description=description
        )
        subparser.set_defaults(run=run)
        return subparser

    status = command(
        commands.status,
        "show the torch found and the state of each patch",
        "Exits with 0 only if `import torch` gets every patch that you asked for.",
    )
    status.add_argument(
        "names", metavar="NAME", nargs="*", help="only these patches or topics"
    )
    status.add_argument("--json", action="store_true", help="print JSON")

    check.add_arguments(
        command(
            check.run,
            "compare each program that a script exports with its eager model",
            "It tries other values, other sizes and several calls, on stock torch "
            "and with the series.",
            name="check",
        )
    )
    bisect.add_arguments(
        command(
            bisect.run,
            "find the patches that make a command pass, or fail",
            "It is judged by its exit code, as in `git bisect run`: 0 passes, 125 "
            "cannot test, 128 and above stop the search, and the rest fail. Exits "
            "with 1 if no patch makes a difference, or the command is flaky.",
            name="bisect",
        )
    )
    prove.add_arguments(
        command(
            prove.run,
            "run each patch's tests without it and with it, to see if it is still needed",
            "Exits with 1 if a patch is broken here or does not apply.",
            name="prove",
        )
    )

    show = command(commands.show, "print a patch, or a topic's, with the reason")
    show.add_argument("name", metavar="NAME", help="a name from `status`")

    command(commands.diff, "print all that the patches change in this torch")
    command(
        commands.build,
        "build the overlay now and print its path",
        "Run this in an image that will be read-only. Otherwise the first "
        "`import torch` does it.",
    )

    clean = command(
        commands.clean,
        "remove this environment's overlays",
        "Your own patches stay. Stop programs that use torch first.",
    )
    clean.add_argument(
        "--all",
        action="store_true",
        help="those of other environments in the same folders too",
    )

    export = command(
        commands.export,
        "write patches as numbered mails for `git am`",
        "Each is a whole commit: message, edits, new modules and test.",
    )
    export.add_argument("folder", metavar="DIR", type=Path, help="where to write them")
    export.add_argument(
        "names",
        metavar="NAME",
        nargs="*",
        help="only these patches or topics, and those that they require",
    )
    export.add_argument(
        "--release",
        metavar="X.Y",
        help="for this release instead of the installed torch",
    )

    add = command(
        commands.add,
        "put your own patch on top of the series, in this environment",
        "Takes GitHub's .diff and .patch, `git diff` and `diff -u`, up to "
        f"{MAX_BYTES // 10**6} MB. Tests, docs and lint or CI configuration are left out.",
    )
    add.add_argument("file", metavar="FILE", type=Path, help="the patch")
    add.add_argument("--name", help="what to call it (default: the file's name)")

    remove = command(commands.remove, "remove a patch that you added")
    remove.add_argument("name", metavar="NAME", help="a name from `status`")

    wheel = command(
        commands.wheel,
        "write a patched copy of a torch wheel",
        "It gets a local version tag, and needs neither this package nor symbolic links.",
    )
    wheel.add_argument("wheel", metavar="TORCH.whl", type=Path, help="a stock wheel")
    wheel.add_argument(
        "-o",
        "--output",
        metavar="DIR",
        type=Path,
        default=Path(),
        help="where to write it (default: here)",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    try:
        return arguments.run(arguments)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader, such as `head`, has left; Python would complain at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    except (TorchPatchesError, OSError) as error:
        print(f"torch-patches: {error}", file=sys.stderr)
        return 2
