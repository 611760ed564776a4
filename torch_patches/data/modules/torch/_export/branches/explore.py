"""Traces forward once for each path through its branches on data, and then as one."""

from __future__ import annotations

import traceback
import warnings
from typing import Any, TYPE_CHECKING

import sympy

import torch
from torch._export import config
from torch._export.branches.conditions import Decision, EndlessBranch
from torch._export.branches.join import Join
from torch._export.branches.loops import UnevenLoop
from torch._export.branches.program import export_joined
from torch._export.branches.refusals import check_paths, refusal
from torch._export.branches.run import describe, Run
from torch._export.later_calls import check_later_calls
from torch._export.state_assignments import state_of
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode


if TYPE_CHECKING:
    from collections.abc import Callable

    from torch._export.branches.path import Path


__all__ = ["trace_paths"]

_SWITCH = (
    "\n\nIf this is a Python branch on data, export can trace both of its sides: set "
    "torch._export.config.trace_both_branches = True, or the variable "
    "TORCH_EXPORT_TRACE_BOTH_BRANCHES=1."
)
_LOOP = (
    "\n\nIf this is a Python loop over data, loop over all that the data could select and "
    "mask the results, or use torch.while_loop. With torch._export.config."
    "trace_both_branches, a `for` over a tensor exports if it only writes in place."
)


class _Search:
    def __init__(self, export: Callable[..., Any], options: dict[str, Any]) -> None:
        self.export, self.options = export, options
        self.runs: list[Run] = []
        self.failures: dict[tuple[Decision, ...], str] = {}
        self.untraced: dict[tuple[Decision, ...], str] = {}
        # The shape environments of the paths on which the model raises.
        self.raising: list[Any] = []
        self.pending: list[list[Decision]] = [[]]

    def _give_up(self, route: list[Decision], line: str, cause: str) -> None:
        where = f"the {route[-1].answer} side of the branch at {route[-1].place}"
        self.failures[tuple(route)] = (
            f"Export could not trace {where}, for the line {line}: {cause}"
        )
        self.untraced[tuple(route)] = self.failures[tuple(route)]

    def _cut_loop(self, route: list[Decision], place: str) -> None:
        start = route[: [decision.place for decision in route].index(place)]
        cause = f"it branches more than {config.max_branch_paths} times in one call"
        if not start:
            limit = "past the limit on paths, torch._export.config.max_branch_paths"
            raise refusal(
                place, f"{cause}, {limit}. Write a loop on data with while_loop"
            )

        def is_outside(other: Any) -> bool:
            return list(other[: len(start)]) != start

        self.pending = list(filter(is_outside, self.pending))
        self.runs = [run for run in self.runs if is_outside(run.route.decisions)]
        self.failures = {k: v for k, v in self.failures.items() if is_outside(k)}
        self.untraced = {k: v for k, v in self.untraced.items() if is_outside(k)}
        self._give_up(start, place, f"{cause}, so it is a loop on data")

    def _follow(self, given: list[Decision]) -> Any:
        """Returns the program if forward has no branch on data."""
        run, loop = Run(given, self.options), None
        route = run.route.decisions
        try:
            artifact = run.export(self.export)
        except EndlessBranch as endless:
            (loop,) = endless.args
        except Exception as error:
            if not (route and (error is run.error or isinstance(error, UnevenLoop))):
                raise
            message, line = describe(error)
            if line is None:
                self.failures[tuple(route)] = message
                self.raising.append(run.shape_env)
            else:
                self._give_up(route, line, message)
        else:
            if run.path is None:
                return artifact
            run.path.artifact = artifact
            self.runs.append(run)
        if not run.route.is_settled and len(run.route.facts) != len(route):
            raise refusal(
                route[-1].place, "forward does not reach it each time it runs"
            )
        for i in range(len(given), len(route)):
            self.pending.append(
                [*route[:i], Decision(route[i].place, not route[i].answer)]
            )
        if loop:
            self._cut_loop(route, loop)
        return None

    def run(self) -> Any:
        while self.pending:
            if (artifact := self._follow(self.pending.pop())) is not None:
                return artifact
            routes: list[Any] = [run.route.decisions for run in self.runs]
            routes += [*self.failures, *self.pending]
            places = "".join(dict.fromkeys(f"\n  {d.place}" for r in routes for d in r))
            if len(routes) > config.max_branch_paths:
                raise RuntimeError(
                    f"Cannot export a forward with more than {config.max_branch_paths} "
                    "paths through its branches on data. Write some with torch.where or "
                    "torch.cond, or raise the limit, torch._export.config.max_branch_paths."
                    f" The branches are at:{places}"
                )
        if not self.runs:
            causes = "".join(dict.fromkeys(f"\n  {m}" for m in self.failures.values()))
            raise RuntimeError(
                f"Cannot export forward: no path traces. It branches on data at:{places}\n"
                f"The paths end in:{causes}"
            )
        paths = [run.path for run in self.runs if run.path]
        check_paths(paths)
        self._check_state(paths)
        for message in self.untraced.values():
            warnings.warn(f"{message}. The program raises there.", stacklevel=2)
        traces = [*(path.artifact.fake_mode.shape_env for path in paths), *self.raising]
        return export_joined(
            self.export, self.options, Join(paths, self.failures), traces
        )

    def _check_state(self, paths: list[Path]) -> None:
        """Later calls were checked along one path, but may take another."""
        read = {id(value) for path in paths for value in path.attributes.values()}
        registered = state_of(self.options["mod"])
        for run in self.runs:
            for name, old in run.assigned.items():
                is_unread = torch.is_tensor(old) and id(old) not in read
                if name in run.doubts or not (name in registered or is_unread):
                    raise refusal(
                        run.route.decisions[0].place,
                        f"forward assigns the tensor {name} after it, and a call that takes another "
                        "path might read that. Make it a buffer that keeps its shape and "
                        "dtype, or assign it before the branch",
                    )


def trace_paths(export: Callable[..., Any], strict: bool, **options: Any) -> Any:
    is_on = config.trace_both_branches and not strict
    try:
        if is_on:
            return _Search(export, options).run()
        return check_later_calls(export, **options)
    except GuardOnDataDependentSymNode as error:
        running = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
        advice = ""
        if torch.Tensor.__iter__.__code__ in running or error.cond.is_integer:
            advice = _LOOP
        elif not is_on and isinstance(error.cond, sympy.logic.boolalg.Boolean):
            advice = _SWITCH
        error.args = (f"{error.args[0]}{advice}", *error.args[1:])
        raise
