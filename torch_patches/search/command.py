"""``torch-patches bisect``: the patches that make a command pass, or fail."""

import argparse
import subprocess
import sys
from collections.abc import Sequence

from torch_patches.errors import TorchPatchesError, UsageError
from torch_patches.patch import Patch
from torch_patches.search.advice import export_line, only_line, skip_line
from torch_patches.search.minimize import culprits, fewest, Undecided, whole, without
from torch_patches.search.trials import Trials


# As in `git bisect run`.
_CANNOT_TEST = 125
_ABORT = 128


class Flaky(TorchPatchesError):
    """The same patches gave two outcomes."""


class Judge:
    """Runs the command, and holds each outcome against earlier ones."""

    def __init__(self, command: list[str], trials: Trials) -> None:
        self.command, self.trials = command, trials
        self.outcomes: dict[tuple[str, ...], bool] = {}
        self.runs = 0

    def passes(self, names: list[str]) -> bool | None:
        known = self.outcomes.get(tuple(names))
        return self.run(names) if known is None else known

    def fails(self, names: list[str]) -> bool | None:
        outcome = self.passes(names)
        return None if outcome is None else not outcome

    def run(self, names: list[str]) -> bool | None:
        self.runs += 1
        label = _label(names, self.trials.patches)
        status = self._exit_status(names)
        print(
            f"torch-patches: run {self.runs}, {label}: exit {status}", file=sys.stderr
        )
        if not 0 <= status < _ABORT:
            raise TorchPatchesError(
                f"the command was killed or asked to stop (exit {status}) with {label}. "
                "To count a crash as a failure, use: sh -c 'COMMAND || exit 1'"
            )
        if status == _CANNOT_TEST:
            return None
        if self.outcomes.setdefault(tuple(names), status == 0) != (status == 0):
            raise Flaky(
                f"The command is flaky: it both passed and failed with {label}."
            )
        return status == 0

    def _exit_status(self, names: list[str]) -> int:
        try:
            return subprocess.run(
                self.command,
                env=self.trials.environment(names),
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr,
            ).returncode
        except OSError as error:
            raise UsageError(
                f"cannot run {self.command[0]}: {error.strerror}"
            ) from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--confirm N] -- COMMAND [ARGS]"
    parser.add_argument("command", metavar="COMMAND", nargs=argparse.REMAINDER)
    parser.add_argument(
        "--confirm",
        metavar="N",
        type=int,
        default=2,
        help="how often to repeat the two runs that decide (default: 2)",
    )


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command[arguments.command[:1] == ["--"] :]
    if not command:
        raise UsageError("name a command, as in: torch-patches bisect -- python my.py")
    with Trials() as trials:
        if not trials.patches:
            raise TorchPatchesError(
                "no patch applies here. See `torch-patches status`."
            )
        try:
            return _bisect(Judge(command, trials), trials.patches, arguments.confirm)
        except (Flaky, Undecided) as outcome:
            print(outcome)
            return 1


def _bisect(judge: Judge, patches: Sequence[Patch], repeats: int) -> int:
    def confirm(*selections: list[str]) -> None:
        for names in selections:
            for _ in range(repeats):
                judge.run(names)

    everything = [patch.name for patch in patches]
    on_stock, with_series = judge.passes([]), judge.passes(everything)
    if on_stock is None or with_series is None:
        side = "stock torch" if on_stock is None else "all patches"
        raise Undecided(f"The command cannot test {side} (exit {_CANNOT_TEST}).")
    if on_stock == with_series:
        confirm([], everything)
        outcome = "passes" if on_stock else "fails"
        print(f"The same either way: it {outcome} on stock torch and with the series.")
        return 1
    if with_series:
        found = fewest(patches, judge.passes)
        confirm(whole(patches, found), [])
        # Only the search knows what a user's patch rests on.
        is_users = any(patch.user_file for patch in patches if patch.name in found)
        named = whole(patches, found) if is_users else found
        print(f"It fails on stock torch, and passes with {_listed(found, patches)}.")
        print(f"  to apply no others: {only_line(named)}")
        print(f"  to take to a fork:  {export_line(named)}")
    else:
        groups = culprits(patches, judge.fails)
        skipped = [group[-1] for group in groups]
        rest = [patch.name for patch in without(patches, skipped)]
        confirm(whole(patches, groups[0]), rest)
        for group in groups:
            print(
                f"It passes on stock torch, and fails with {_listed(group, patches)}."
            )
        print(f"  to do without: {skip_line(skipped)}")
    return 0


def _listed(names: list[str], patches: Sequence[Patch]) -> str:
    required = [name for name in whole(patches, names) if name not in names]
    return " and ".join(names) + (
        f" (requires {', '.join(required)})" if required else ""
    )


def _label(names: list[str], patches: Sequence[Patch]) -> str:
    if len(names) > 1:
        return f"{len(names)} of {len(patches)} patches"
    return names[0] if names else "stock torch"
