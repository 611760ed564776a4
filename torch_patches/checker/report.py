"""What a check found, as plain data. Does not import torch."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from torch_patches.errors import suggestion, UsageError


Verdict = Literal["right", "waived", "narrow", "refused", "WRONG", "skipped"]

#: An error is better than a wrong number. A step is skipped when export refuses.
RANKS = {"WRONG": 0, "refused": 1, "skipped": 1, "narrow": 2, "waived": 3, "right": 3}
STEPS = ("export", "module", "decompose", "save_load", "unflatten", "aoti")
DEFAULT_STEPS = STEPS[2:-1]
MAX_INPUTS = 24


@dataclass
class Cell:
    """The outcome of one step."""

    verdict: Verdict
    detail: str = ""
    #: How many calls agreed with the eager model.
    compared: int = 0
    #: The generated inputs that a guard turned down, each with the guard's message.
    declined: dict[str, str] = field(default_factory=dict)
    #: The waivers that were needed, each with the first thing that it excused.
    waived: dict[str, str] = field(default_factory=dict)
    #: Where the fault lies, and what to do about it.
    notes: list[str] = field(default_factory=list)

    @property
    def passes(self) -> bool:
        return self.verdict in ("right", "waived")

    def explain(self) -> list[str]:
        waived = [f"waived by {text}: {what}" for text, what in self.waived.items()]
        return [*filter(None, [self.detail]), *self.notes, *waived]


@dataclass(repr=False)
class Report:
    """True if every step is right or waived."""

    model: str
    cells: dict[str, Cell]
    #: What was tried, and what the eager model rejected.
    inputs: list[str] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)
    #: Likely reasons for the steps that fail.
    causes: list[str] = field(default_factory=list)
    #: The values that each dynamic size took.
    sizes: dict[str, list[int]] = field(default_factory=dict)
    #: What else bears on the verdicts, such as a branch that went only one way.
    remarks: list[str] = field(default_factory=list)
    #: For each step that fails, what it takes to repeat that. It is not saved.
    failures: dict[str, dict[str, Any]] = field(default_factory=dict, compare=False)

    @property
    def ok(self) -> bool:
        return all(cell.passes for cell in self.cells.values())

    @property
    def wrong(self) -> list[str]:
        """The steps that silently differ from the eager model."""
        return [step for step, cell in self.cells.items() if cell.verdict == "WRONG"]

    def to_dict(self) -> dict[str, Any]:
        data = asdict(replace(self, failures={}))
        del data["failures"]
        return data

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Report":
        cells = {step: Cell(**cell) for step, cell in data["cells"].items()}
        return cls(**{**data, "cells": cells})

    def coverage(self) -> str:
        count = len(self.inputs)
        dropped = f", {len(self.dropped)} dropped" if self.dropped else ""
        return f"{count} trial{'s' * (count != 1)}{dropped}"

    def footer(self) -> list[str]:
        ranges = (f"{name} from {n[0]} to {n[-1]}" for name, n in self.sizes.items())
        tried = ", ".join(ranges) or "the example's only"
        return [f"Sizes tried: {tried}."] * bool(self.inputs) + self.remarks

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"{self.model} ({self.coverage()})"]
        seen: dict[tuple[str, ...], str] = {}
        for step, cell in self.cells.items():
            notes = cell.explain()
            if notes and (same := seen.setdefault(tuple(notes), step)) != step:
                notes = [f"as in {same}"]
            text = f"\n{'':22}".join(notes)
            lines.append(f"  {step:<10} {cell.verdict:<8} {text}".rstrip())
        causes = [f"Likely cause: {cause}" for cause in self.causes]
        return "\n".join(lines + self.footer() + causes)


def check_options(steps: Iterable[str], max_size: int | None, max_inputs: int) -> None:
    for step in steps:
        if step not in STEPS:
            raise UsageError(f"There is no step {step!r}.{suggestion(step, STEPS)}")
    if (max_size is not None and max_size < 1) or max_inputs < 0:
        raise UsageError(
            "The largest size must be above 0, and the number of inputs not below."
        )


def first_line(error: BaseException) -> str:
    line = next(iter(str(error).strip().splitlines()), "")
    line = line.partition(" For more information")[0]
    line = line if len(line) <= 600 else line[:597] + "..."
    return f"{type(error).__name__}: {line}" if line else type(error).__name__


def listed(names: list[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(names[:3]) + more
