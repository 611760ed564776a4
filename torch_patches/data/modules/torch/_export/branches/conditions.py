"""Answers the questions that one run of forward asks of its data."""

from __future__ import annotations

from collections import Counter
from contextvars import ContextVar
from typing import Any, NamedTuple, TYPE_CHECKING

import sympy

import torch
from torch._export.branches.loops import is_for_statement, rows
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import (
    _find_user_code_frame,
    GuardOnDataDependentSymNode,
    has_free_unbacked_symbols,
    ShapeEnv,
)
from torch.overrides import TorchFunctionMode


if TYPE_CHECKING:
    from collections.abc import Callable


__all__ = [
    "answer_or_raise",
    "branch",
    "current_route",
    "Decision",
    "EndlessBranch",
    "Route",
    "TensorConditions",
]


class Decision(NamedTuple):
    place: str
    answer: bool


class EndlessBranch(BaseException):
    """A line branches again and again. Not an error that forward should catch."""


def branch(condition: object) -> None:
    """Marks the point in a graph at which forward branched."""


def _assertions(shape_env: ShapeEnv) -> list[sympy.Basic]:
    groups = shape_env.deferred_runtime_asserts.values()
    return [assertion.expr for group in groups for assertion in group]


class Route:
    """The answers of one path: those ``given``, and then its own."""

    def __init__(
        self,
        model: Any,
        given: list[Decision],
        limit: int,
        at_first_branch: Callable[[], None],
    ) -> None:
        self.model, self.decisions, self.limit = model, list(given), limit
        self.at_first_branch = at_first_branch
        # Once it is, further traces only follow it.
        self.is_settled = False
        self.skips_loops = False
        self.start_trace(None)

    def start_trace(self, tracer: Any) -> None:
        self.tracer, self.has_marks = tracer, False
        self.open_loop: str | None = None
        # For each branch: what the trace had asserted before, and what it then learnt.
        self.asserted: list[list[sympy.Basic]] = []
        self.facts: list[list[sympy.Basic]] = []
        self.start_call()

    def start_call(self) -> None:
        self._visits = Counter[str]()
        self._known: dict[sympy.Basic, bool] = {}

    def mark(self, target: Callable[..., None], *args: Any) -> None:
        if not self.is_settled:
            args = tuple(map(self.tracer.unwrap_proxy, args))
            self.tracer.create_proxy("call_function", target, args, {})
            self.has_marks = True

    def _choose(self, place: str) -> bool | None:
        answers = [d.answer for d in self.decisions if d.place == place]
        visit = self._visits[place]
        self._visits[place] += 1
        if visit < len(answers):
            return answers[visit]
        if self.is_settled:
            return None
        if visit >= self.limit:
            raise EndlessBranch(place)
        # With the same answer again, a loop on data shows itself in one run.
        self.decisions.append(Decision(place, answers[-1] if answers else True))
        return self.decisions[-1].answer

    def answer(self, condition: torch.SymBool) -> bool | None:
        node, frame = condition.node, _find_user_code_frame()
        if node.expr in self._known:
            return self._known[node.expr]
        place = f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "forward"
        if (answer := self._choose(place)) is None:
            return None
        self._known[node.expr] = answer
        if not (self.is_settled or self.facts):
            self.at_first_branch()
        self.mark(branch, condition)
        before = _assertions(node.shape_env)
        # NaN makes a comparison and its opposite both false, so floats teach nothing.
        if all(symbol.is_integer for symbol in node.expr.free_symbols):
            fact = node.expr if answer else sympy.Not(node.expr)
            node.shape_env.guard_or_defer_runtime_assert(fact, place)
        self.asserted.append(before)
        self.facts.append([e for e in _assertions(node.shape_env) if e not in before])
        return answer

    def finish(self, shape_env: ShapeEnv) -> None:
        self.asserted.append(_assertions(shape_env))


current_route: ContextVar[Route | None] = ContextVar("current_route", default=None)


def _route_of_model_code() -> Route | None:
    """None inside an operator, a subgraph or a loop, where no branch can be marked."""
    route, mode = current_route.get(), get_proxy_mode()
    is_open = route and mode and mode.tracer is route.tracer and not route.open_loop
    return route if is_open else None


def answer_or_raise(node: Any, error: GuardOnDataDependentSymNode) -> bool:
    if route := _route_of_model_code():
        is_bool = node.pytype is bool
        condition = torch.SymBool(node) if is_bool else torch.SymFloat(node) != 0
        if (answer := route.answer(condition)) is not None:
            return answer
    raise error


def _truth(input: torch.Tensor) -> bool:
    return bool((input if input.dtype == torch.bool else input != 0).item())


def _equal(input: torch.Tensor, other: torch.Tensor) -> bool:
    return input.shape == other.shape and _truth((input == other).all())


def _allclose(*args: Any, **kwargs: Any) -> bool:
    return _truth(torch.isclose(*args, **kwargs).all())


def _unbind(t: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """This is all that a mode sees of a loop over a tensor."""
    if args == (0,) and has_free_unbacked_symbols(t.shape[:1]):
        if (frame := _find_user_code_frame()) and is_for_statement(frame):
            return rows(t, frame, current_route.get())
    return t.unbind(*args, **kwargs)


_QUESTIONS: dict[Any, Any] = {
    torch.Tensor.unbind: _unbind,
    torch.Tensor.__bool__: _truth,
    torch.Tensor.is_nonzero: _truth,
    torch.is_nonzero: _truth,
    torch.Tensor.equal: _equal,
    torch.equal: _equal,
    torch.Tensor.allclose: _allclose,
    torch.allclose: _allclose,
}


class TensorConditions(TorchFunctionMode):
    """Asks in Python what these functions would ask inside an operator."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not torch.compiler.is_dynamo_compiling() and func in _QUESTIONS:
            if _route_of_model_code():
                func = _QUESTIONS[func]
        return func(*args, **(kwargs or {}))
