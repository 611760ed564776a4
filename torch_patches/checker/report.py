"""What a check found, as plain data. Does not import torch."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from torch_patches.errors import suggestion, UsageError


Verdict = Literal["right", "narrow", "refused", "WRONG", "skipped"]

STEPS = ("export", "module", "decompose", "save_load", "unflatten", "aoti")
DEFAULT_STEPS = STEPS[:-1]
MAX_SIZE = 1024
MAX_INPUTS = 16


@dataclass
class Cell:
    """The outcome of one step."""

    verdict: Verdict
    detail: str = ""
    #: How many calls agreed with the eager model.
    compared: int = 0
    #: The generated inputs that a guard turned down, each with the guard's message.
    declined: dict[str, str] = field(default_factory=dict)

    def explain(self) -> str:
        if self.detail or not self.declined:
            return self.detail
        (label, error), *others = self.declined.items()
        more = f" and {len(others)} more" if others else ""
        return f"turns down {label}{more}: {error}"


@dataclass(repr=False)
class Report:
    """True if every step is right."""

    model: str
    cells: dict[str, Cell]
    #: What was tried, and what the eager model rejected.
    inputs: list[str] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)
    #: Likely reasons for the steps that are WRONG.
    causes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return all(cell.verdict == "right" for cell in self.cells.values())

    @property
    def wrong(self) -> list[str]:
        """The steps that silently differ from the eager model."""
        return [step for step, cell in self.cells.items() if cell.verdict == "WRONG"]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Report":
        cells = {step: Cell(**cell) for step, cell in data["cells"].items()}
        return cls(**{**data, "cells": cells})

    def coverage(self) -> str:
        count = len(self.inputs)
        dropped = f", {len(self.dropped)} dropped" if self.dropped else ""
        return f"{count} trial{'s' * (count != 1)}{dropped}"

    def warnings(self) -> list[str]:
        """The user's own inputs that went untested."""
        return [
            f"{label} was dropped, as the eager model rejects it: {error}"
            for label, error in self.dropped.items()
            if label.startswith("inputs[")
        ]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"{self.model} ({self.coverage()})"]
        for step, cell in self.cells.items():
            lines.append(f"  {step:<10} {cell.verdict:<8} {cell.explain()}".rstrip())
        lines += self.warnings()
        return "\n".join(lines + [f"Likely cause: {cause}" for cause in self.causes])


def check_options(steps: Iterable[str], max_size: int, max_inputs: int) -> None:
    for step in steps:
        if step not in STEPS:
            raise UsageError(f"There is no step {step!r}.{suggestion(step, STEPS)}")
    if max_size < 1 or max_inputs < 0:
        raise UsageError(
            "The largest size must be above 0, and the number of inputs not below."
        )


def first_line(error: BaseException) -> str:
    line = next(iter(str(error).strip().splitlines()), "")
    line = line if len(line) <= 200 else line[:197] + "..."
    return f"{type(error).__name__}: {line}" if line else type(error).__name__
