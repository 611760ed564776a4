"""Exports forward along one path, and leaves the model as it found it."""

from __future__ import annotations

import dis
import functools
import os
import traceback
from typing import Any, TYPE_CHECKING

import torch
from torch._export import config
from torch._export.branches.conditions import (
    current_route,
    Decision,
    Route,
    TensorConditions,
)
from torch._export.branches.loops import UnevenLoop
from torch._export.branches.path import Path
from torch._export.later_calls import check_later_calls, containers_restored
from torch._export.state_assignments import findings, reachable, state_of
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode


if TYPE_CHECKING:
    from collections.abc import Callable


__all__ = ["describe", "Run"]


class _Traced(Exception):
    """The path is all that was wanted of this export."""


class Run:
    def __init__(self, given: list[Decision], options: dict[str, Any]) -> None:
        self.options, self.model = options, options["mod"]
        self.route = Route(self.model, given, config.max_branch_paths, self._note_state)
        self.error: Exception | None = None
        self.shape_env: Any = None
        self.path: Path | None = None
        self.at_first_branch: dict[str, Any] | None = None
        # What forward assigned after a branch, with the value that it had.
        self.assigned: dict[str, Any] = {}
        self.doubts: set[str] = set()

    def _state(self) -> dict[str, Any]:
        return dict(reachable(self.model)) | state_of(self.model)

    def _note_state(self) -> None:
        self.at_first_branch = self._state()

    def _with_whole_loops(
        self, forward: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        try:
            outputs = forward(*args, **kwargs)
        except GuardOnDataDependentSymNode as error:
            if place := self.route.open_loop:
                line = describe(error)[1]
                cause = (
                    f"a branch, loop or operator at {line} needs to know {error.cond}"
                )
                raise UnevenLoop(place, cause) from error
            raise
        if place := self.route.open_loop:
            raise UnevenLoop(place, "it is left before its end")
        return outputs

    def _watched(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            self.route.start_trace(get_proxy_mode().tracer)
            try:
                outputs = self._with_whole_loops(forward, args, kwargs)
            except Exception as error:
                self.error = None if self.route.is_settled else error
                self.shape_env = torch._guards.detect_fake_mode().shape_env
                raise
            if not self.route.is_settled and (before := self.at_first_branch):
                for name, new in (dict.fromkeys(before) | self._state()).items():
                    old = before.get(name)
                    if old is not new and any(map(torch.is_tensor, (old, new))):
                        self.assigned[name] = old
            return outputs

        return run

    def _export(self, export: Callable[..., Any], **options: Any) -> Any:
        # The other traces are of several calls in a row, each along this path.
        self.route.is_settled = options["mod"] is not self.model

        def to_aten(*args: Any, transform: Any, **kwargs: Any) -> Any:
            check_guards = kwargs.pop("produce_guards_callback")

            def watching(trace: Callable[..., Any]) -> Callable[..., Any]:
                def run(stack: Any, root: Any, *args: Any, **kwargs: Any) -> Any:
                    root.forward = self._watched(root.forward)
                    return trace(stack, root, *args, **kwargs)

                return transform(run)

            def keep(gm: torch.fx.GraphModule) -> None:
                if self.route.has_marks or self.route.skips_loops:
                    self.route.finish(torch._guards.detect_fake_mode().shape_env)
                    self.path = Path(gm, self.route)
                    self.doubts = set(found.doubts if (found := findings.get()) else ())
                if self.route.skips_loops:
                    raise _Traced
                check_guards(gm)

            with TensorConditions():
                return options["_to_aten_func"](
                    *args, transform=watching, produce_guards_callback=keep, **kwargs
                )

        return export(**options | {"_to_aten_func": to_aten})

    def export(self, export: Callable[..., Any]) -> Any:
        artifact = self._export_calls(export)
        if self.path and self.path.loops:
            other = Run(self.route.decisions, self.options)
            other.route.skips_loops = True
            cause = None
            try:
                other._export_calls(export)
            except Exception as error:
                cause = None if isinstance(error, _Traced) else error
            expected = self.path.outline_without_loops()
            if not other.path or other.path.outline_without_loops() != expected:
                place = next(iter(self.path.loops.values())).place
                raise UnevenLoop(
                    place, "what follows depends on its number of steps"
                ) from cause
        return artifact

    def _export_calls(self, export: Callable[..., Any]) -> Any:
        token = current_route.set(self.route)
        hook = self.model.register_forward_pre_hook(lambda *_: self.route.start_call())
        try:
            with containers_restored(self.model):
                one = functools.partial(self._export, export)
                return check_later_calls(one, **self.options)
        finally:
            hook.remove()
            current_route.reset(token)


def describe(error: Exception) -> tuple[str, str | None]:
    """Its message, and the model's line unless the model raised it on purpose."""
    message = f"{type(error).__name__}: {error}"
    if isinstance(error, UnevenLoop):
        return str(error).rstrip("."), error.place
    inside = os.path.dirname(torch.__file__) + os.sep
    frames = list(traceback.walk_tb(error.__traceback__))
    outside = [
        pair for pair in frames if not pair[0].f_code.co_filename.startswith(inside)
    ]
    last: Any = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    raises = last.tb_frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    if raises and outside[-1:] == frames[-1:]:
        return message, None
    frame, line = (outside or frames)[-1]
    return message.partition("\n")[0].rstrip("."), f"{frame.f_code.co_filename}:{line}"
