"""
Record what a model's own Python asks about sizes, or answer as other sizes would.

A question that the range of a size settles, such as ``size == 1``, leaves no guard.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TYPE_CHECKING

import sympy

from .proxy_tensor import get_proxy_mode
from .symbolic_shapes import _find_user_code_frame


if TYPE_CHECKING:
    from .sym_node import SymNode


__all__ = ["Questions", "answer_for_model", "asked_by_model", "model_questions"]


@dataclass
class Questions:
    """``sizes`` gives the answers, and ``places`` collects each question and its line."""

    strict: bool
    sizes: dict[sympy.Symbol, sympy.Expr] = field(default_factory=dict)
    places: dict[sympy.Basic, str] = field(default_factory=dict)
    # In non-strict export, Dynamo traces control flow with symbols of its own.
    places_in_subgraphs: dict[sympy.Basic, str] = field(default_factory=dict)
    bytecode_asks: bool = False


_active = threading.local()
# These ask for the value of an argument, as in ``is_causal=length > 1``.
_ARGUMENT_PARSERS = ("python_arg_parser.h", "pybind_utils.cpp")


@contextmanager
def model_questions(questions: Questions) -> Iterator[None]:
    outer = getattr(_active, "questions", None)
    _active.questions = questions
    try:
        yield
    finally:
        _active.questions = outer


@contextmanager
def asked_by_model() -> Iterator[None]:
    """For Dynamo, which evaluates the model's conditions on its behalf."""
    questions = getattr(_active, "questions", None) or Questions(strict=True)
    before, questions.bytecode_asks = questions.bytecode_asks, True
    try:
        yield
    finally:
        questions.bytecode_asks = before


def _place(in_dynamo: bool) -> str:
    from torch._guards import TracingContext

    if in_dynamo and (stack := TracingContext.extract_stack()):
        return f"{stack[-1].filename}:{stack[-1].lineno}"
    frame = _find_user_code_frame()
    return (
        f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "an unknown line"
    )


def answer_for_model(node: "SymNode", file: str) -> Any:
    """The value of ``node`` at the sizes asked for, or None if the hint is to decide."""
    questions = getattr(_active, "questions", None)
    if questions is None or node.hint is None:
        return None
    # Only C++ gives a file. While an operator runs, the tracer is off the stack.
    in_model = not file and (questions.bytecode_asks or get_proxy_mode() is not None)
    if not (in_model or file.endswith(_ARGUMENT_PARSERS)):
        return None
    if questions.bytecode_asks and not questions.strict:
        questions.places_in_subgraphs[node.expr] = _place(in_dynamo=True)
        return None
    if node.expr not in questions.places:
        questions.places[node.expr] = _place(questions.bytecode_asks)
    value = node.expr.xreplace(questions.sizes)
    if sympy.sympify(value).free_symbols or node.pytype(value) == node.hint:
        return None
    return node.pytype(value)
