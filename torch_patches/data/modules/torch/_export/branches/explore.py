"""Traces forward once for each path through its branches on data, and then as one."""

from __future__ import annotations

import dis
import os
import traceback
import warnings
from types import SimpleNamespace
from typing import Any, TYPE_CHECKING

import sympy

import torch
import torch.utils._pytree as pytree
from torch._export import config
from torch._export.branches.conditions import (
    current_route,
    Decision,
    EndlessBranch,
    Route,
    TensorConditions,
)
from torch._export.branches.join import Join
from torch._export.branches.path import Path
from torch._export.branches.refusals import check_paths, refusal
from torch._export.later_calls import check_later_calls, containers_restored
from torch._export.state_assignments import findings, reachable, state_of
from torch._export.utils import apply_runtime_assertion_pass
from torch.fx.experimental._small_sizes import _facts
from torch.fx.experimental.proxy_tensor import get_proxy_mode, is_sym_node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode


if TYPE_CHECKING:
    from collections.abc import Callable


__all__ = ["trace_paths"]

_SWITCH = (
    "\n\nIf this is a Python branch on data, export can trace both of its sides: set "
    "torch._export.config.trace_both_branches = True, or the variable "
    "TORCH_EXPORT_TRACE_BOTH_BRANCHES=1."
)


class _Run:
    """Exports one path."""

    def __init__(self, given: list[Decision], options: dict[str, Any]) -> None:
        self.options, self.model = options, options["mod"]
        self.route = Route(given, config.max_branch_paths, self._note_state)
        self.error: Exception | None = None
        self.at_first_branch: dict[str, Any] | None = None
        # What forward assigned after a branch, with the value that it had.
        self.assigned: dict[str, Any] = {}
        self.doubts: set[str] = set()

    def _state(self) -> dict[str, Any]:
        return dict(reachable(self.model)) | state_of(self.model)

    def _note_state(self) -> None:
        self.at_first_branch = self._state()

    def _watched(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            self.route.start_trace(get_proxy_mode().tracer)
            try:
                outputs = forward(*args, **kwargs)
            except Exception as error:
                self.error = None if self.route.is_settled else error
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
                if self.route.decisions and not self.route.is_settled:
                    self.route.finish(torch._guards.detect_fake_mode().shape_env)
                    self.path = Path(gm, self.route)
                    self.doubts = set(findings.get().doubts)
                check_guards(gm)

            with TensorConditions():
                return options["_to_aten_func"](
                    *args, transform=watching, produce_guards_callback=keep, **kwargs
                )

        return export(**options | {"_to_aten_func": to_aten})

    def export(self, export: Callable[..., Any]) -> Any:
        token = current_route.set(self.route)
        hook = self.model.register_forward_pre_hook(lambda *_: self.route.start_call())
        try:
            with containers_restored(self.model):
                one = lambda **options: self._export(export, **options)
                return check_later_calls(one, **self.options)
        finally:
            hook.remove()
            current_route.reset(token)


def _describe(error: Exception) -> tuple[str, str | None]:
    """Its message, and the model's line unless the model raised it on purpose."""
    message = f"{type(error).__name__}: {error}"
    inside = os.path.dirname(torch.__file__) + os.sep
    frames = list(traceback.walk_tb(error.__traceback__))
    outside = [
        pair for pair in frames if not pair[0].f_code.co_filename.startswith(inside)
    ]
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    raises = last.tb_frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    if raises and outside[-1:] == frames[-1:]:
        return message, None
    frame, line = (outside or frames)[-1]
    return message.partition("\n")[0], f"{frame.f_code.co_filename}:{line}"


class _Search:
    def __init__(self, export: Callable[..., Any], options: dict[str, Any]) -> None:
        self.export, self.options = export, options
        self.runs: list[_Run] = []
        self.failures: dict[tuple[Decision, ...], str] = {}
        self.untraced: dict[tuple[Decision, ...], str] = {}
        self.pending: list[list[Decision]] = [[]]

    def _give_up(self, route: list[Decision], line: str, cause: str) -> None:
        where = f"the {route[-1].answer} side of the branch at {route[-1].place}"
        self.failures[tuple(route)] = (
            f"Export could not trace {where}: {cause}, at {line}"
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
        self._give_up(start, place, f"a line is a loop on data, as {cause}")

    def _follow(self, given: list[Decision]) -> Any:
        """Returns the program if forward has no branch on data."""
        run, loop = _Run(given, self.options), None
        route = run.route.decisions
        try:
            artifact = run.export(self.export)
        except EndlessBranch as endless:
            (loop,) = endless.args
        except Exception as error:
            if error is not run.error or not route:
                raise
            message, line = _describe(error)
            if line is None:
                self.failures[tuple(route)] = message
            else:
                self._give_up(route, line, message)
        else:
            if not route:
                return artifact
            run.path.artifact = artifact
            self.runs.append(run)
        if len(run.route.facts) != len(route):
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
            routes = [run.route.decisions for run in self.runs]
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
        paths = [run.path for run in self.runs]
        check_paths(paths)
        self._check_state(paths)
        for message in self.untraced.values():
            warnings.warn(f"{message}. The program raises there.", stacklevel=2)
        return _export_joined(self.export, self.options, Join(paths, self.failures))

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
                        f"forward assigns {name} after it, and a call that takes another "
                        "path might read that. Make it a buffer that keeps its shape and "
                        "dtype, or assign it before the branch",
                    )


class _StandIn(torch.nn.Module):
    """Has the state of ``model``, without its hooks, which the paths have recorded."""

    def __init__(self, model: torch.nn.Module, join: Join) -> None:
        super().__init__()
        self._parameters, self._buffers = model._parameters, model._buffers
        self._modules = model._modules
        state = [t for _, t in model.named_parameters(remove_duplicate=False)]
        state += [t for _, t in model.named_buffers(remove_duplicate=False)]

        def forward(*args: Any, **kwargs: Any) -> Any:
            for path in join.paths:
                _repeat_guards(path.artifact.fake_mode.shape_env)
            outputs = join([*state, *pytree.tree_leaves((args, kwargs))])
            return pytree.tree_unflatten(outputs, join.paths[0].artifact.out_spec)

        self.forward = forward


def _repeat_guards(traced: Any) -> None:
    """What a path's Python assumed of dynamic sizes left no node to replay."""
    shape_env = torch._guards.detect_fake_mode().shape_env
    for guard in traced.guards:
        shape_env.evaluate_expr(guard.expr)
    for assertion in traced.deferred_runtime_asserts.get(None, ()):
        shape_env.guard_or_defer_runtime_assert(assertion.expr, assertion.msg)
    _facts(shape_env).of_branches |= _facts(traced).of_branches
    _facts(shape_env).unguarded |= _facts(traced).unguarded


def _export_joined(export: Callable[..., Any], options: Any, join: Join) -> Any:
    def to_aten(*args: Any, transform: Any, **kwargs: Any) -> Any:
        check_guards = kwargs.pop("produce_guards_callback")

        def replaying(trace: Callable[..., Any]) -> Callable[..., Any]:
            def run(stack: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
                return transform(trace)(stack, _StandIn(model, join), *args, **kwargs)

            return run

        def finish(gm: torch.fx.GraphModule) -> None:
            for module in gm.modules():
                if isinstance(module, torch.fx.GraphModule):
                    _finish_graph(module, is_root=module is gm)
            check_guards(gm)

        return options["_to_aten_func"](
            *args, transform=replaying, produce_guards_callback=finish, **kwargs
        )

    artifact = export(**options | {"_to_aten_func": to_aten})
    artifact.module_call_specs.update(join.paths[0].artifact.module_call_specs)
    return artifact


def _finish_graph(gm: torch.fx.GraphModule, is_root: bool) -> None:
    if not is_root:  # as Dynamo does for the sides of torch.cond
        apply_runtime_assertion_pass(gm, SimpleNamespace())
        gm.graph.eliminate_dead_code(
            lambda n: n.op != "call_function" or not is_sym_node(n)
        )
        gm.recompile()
    for node in gm.graph.nodes:
        node.meta.pop("from_node", None)
        if is_root and (stack := node.meta.get("nn_module_stack")):
            # Each of the two traces has put this before the keys.
            keys = (key.replace("L__self__" * 2, "L__self__") for key in stack)
            node.meta["nn_module_stack"] = dict(zip(keys, stack.values()))


def trace_paths(export: Callable[..., Any], strict: bool, **options: Any) -> Any:
    if config.trace_both_branches and not strict:
        return _Search(export, options).run()
    try:
        return check_later_calls(export, **options)
    except GuardOnDataDependentSymNode as error:
        if isinstance(error.cond, sympy.logic.boolalg.Boolean):
            error.args = (f"{error.args[0]}{_SWITCH}", *error.args[1:])
        raise
