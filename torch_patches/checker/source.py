"""Finds the model's own line behind an error, a guard or an operator."""

import contextlib
import linecache
import logging
import os
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import sympy

import torch
from torch.overrides import TorchFunctionMode


_CHECKER, _TORCH, _SYMPY, _PYTHON = (
    os.path.dirname(file) + os.sep
    for file in (__file__, torch.__file__, sympy.__file__, os.__file__)
)
_FRAME = re.compile(r'File "(.+?)", line (\d+)')
_NOISE = re.compile(
    r"For (more|extended|C\+\+)|If you suspect|The error above|Caused by|Set TORCH"
    r"|Developer debug|The following call|from user code|Original traceback|[\^~]+$"
    r"|None$|Use tlparse|(Framework|User) stack|While executing"
)
_FIX = re.compile("Suggested fix|To fix the error")
_MAX_LINES = 8


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"

    def code(self) -> str:
        return linecache.getline(*self).strip()

    def quoted(self) -> str:
        return f"{self}: {self.code()[:120]}".removesuffix(": ")


#: The lines of the model that are under way, the innermost first.
Stack = tuple[Line, ...]


class Watch(TorchFunctionMode):
    """Has `run` make each call of a torch function."""

    def __init__(self, run: Any) -> None:
        super().__init__()
        self.run = run

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # Even an eager torch.cond is traced, and must see no side effect.
        if torch.compiler.is_compiling():
            return func(*args, **kwargs or {})
        return self.run(func, args, kwargs or {})


def current_stack() -> Stack:
    # Dynamo does not run the model's code, and keeps a stack for it.
    if traced := torch._guards.TracingContext.extract_stack():
        return _own(Line(f.filename, f.lineno) for f in reversed(traced))
    lines = []
    for frame, number in traceback.walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        if file.startswith(_CHECKER) and frame.f_code.co_name in ("observe", "_export"):
            break
        lines.append(Line(file, number))
    return _own(lines)


def stack_in(text: str) -> Stack:
    """From a printed traceback, such as a node's."""
    return _own(Line(file, int(n)) for file, n in reversed(_FRAME.findall(text)))


def stack_lines(stack: Stack, lead: str = "at") -> list[str]:
    """A library's line comes with the user's line that led to it."""
    if not stack:
        return []
    users = [line for line in stack if not _is_installed(line)][:1]
    callers = [f"called from {line.quoted()}" for line in users if line != stack[0]]
    return [f"{lead} {stack[0].quoted()}", *callers]


@contextlib.contextmanager
def guards_noted() -> Iterator[dict[str, Stack]]:
    """Collects where export made each guard. Only its log tells that as it happens."""
    logger = logging.getLogger("torch.fx.experimental.symbolic_shapes")
    guards: dict[str, Stack] = {}
    level, shown = logger.level, logger.getEffectiveLevel()

    def note(record: Any) -> bool:
        if "[guard added]" in str(record.msg):
            guards.setdefault(str(record.args[1]), current_stack())
        elif str(record.msg).startswith("set_replacement"):
            guards.setdefault("Eq({}, {})".format(*record.args), current_stack())
        return record.levelno >= shown

    logger.addFilter(note)
    logger.setLevel(min(shown, logging.INFO))
    try:
        yield guards
    finally:
        logger.setLevel(level)
        logger.removeFilter(note)


def refusal_notes(error: BaseException, guards: dict[str, Stack]) -> list[str]:
    """The model's line, and what the error says after its first line."""
    text = str(error)
    frames = reversed([*traceback.walk_tb(error.__traceback__)])
    raised = _own(Line(frame.f_code.co_filename, number) for frame, number in frames)
    stack = _violated_guard(text, guards) or raised or stack_in(text)
    # A frame takes a line for its place, and more deeply indented ones for its code.
    prose = re.sub(r'(?m)^( *)(# )?File ".*(\n\1 +.*)*', "", text)
    lines = [line.strip() for line in prose.strip().splitlines()[1:]]
    lines = [line[:400] for line in lines if line and not _NOISE.match(line)]
    fix = next((i for i, line in enumerate(lines) if _FIX.match(line)), len(lines))
    return stack_lines(stack) + lines[:fix][:_MAX_LINES] + lines[fix:][:_MAX_LINES]


def _violated_guard(text: str, guards: dict[str, Stack]) -> Stack:
    """Export raises this after tracing, in other words but with the guard's numbers."""
    violation = re.search(r"Constraints violated.*\n\s*- (.*)", text)
    if not violation:
        return ()

    def numbers(relation: str) -> set[str]:
        return set(re.findall(r"(?<![\w[])\d+", relation))

    wanted = numbers(violation[1].rpartition("generated guard")[2])
    is_fixed = "constant" in violation[1]
    alike = [
        guard
        for guard in guards
        if numbers(guard) & wanted or not numbers(guard) | wanted
        if not is_fixed or re.fullmatch(r"Eq\(\w+, \d+\)", guard)
    ]
    best = min(alike, key=lambda guard: len(numbers(guard) ^ wanted), default="")
    return guards.get(best, ())


def _own(lines: Iterable[Line]) -> Stack:
    """Layers of torch.nn count only if the model has no code of its own here."""
    lines = list(lines)
    own = tuple(line for line in lines if not _is_machinery(line))
    # Code that torch or a decorator generates has this name, but so has `python -c`.
    if "-c" not in sys.orig_argv:
        own = tuple(line for line in own if line.file != "<string>")
    layers = os.path.join(_TORCH, "nn", "modules")
    return own or tuple(
        line
        for line in lines
        if line.file.startswith(layers) and not line.file.endswith("module.py")
    )


def _is_machinery(line: Line) -> bool:
    return (
        line.file.startswith((_CHECKER, _TORCH, _SYMPY, "<eval_with_key", "<frozen"))
        or (line.file.startswith(_PYTHON) and not _is_installed(line))
        or "/site-packages/torch/" in line.file  # a file may come from another machine
    )


def _is_installed(line: Line) -> bool:
    return "site-packages" in line.file or "dist-packages" in line.file
