"""Judge a command by its exit code, as ``git bisect run`` does."""

import subprocess
import sys
from collections.abc import Sequence

from torch_patches.bisect.trials import Trials
from torch_patches.errors import TorchPatchesError, UsageError
from torch_patches.stack.patch import Patch


# As in `git bisect run`.
CANNOT_TEST = 125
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
        if status == CANNOT_TEST:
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


def _label(names: list[str], patches: Sequence[Patch]) -> str:
    if len(names) > 1:
        return f"{len(names)} of {len(patches)} patches"
    return names[0] if names else "stock torch"
