"""``torch-patches bisect``: the patches that make a command pass, or fail."""

import argparse
from collections.abc import Sequence

from torch_patches.bisect.advice import export_line, only_line, skip_line
from torch_patches.bisect.judge import CANNOT_TEST, Flaky, Judge
from torch_patches.bisect.minimize import culprits, fewest, Undecided, whole, without
from torch_patches.bisect.trials import Trials
from torch_patches.errors import TorchPatchesError, UsageError
from torch_patches.stack.patch import Patch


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
        raise Undecided(f"The command cannot test {side} (exit {CANNOT_TEST}).")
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
