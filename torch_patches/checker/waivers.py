"""Differences that the user expects. Does not import torch."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from torch_patches.checker.report import Cell, STEPS
from torch_patches.errors import suggestion, UsageError


SYNTAX = "[STEP:][PLACE][,rtol=R][,atol=A]"
#: In place of an output or argument, this waives the sizes that guards turn down.
NARROW = "narrow"
_STEPS = (*STEPS, "onnx")
_TOLERANCE = re.compile(r"(?:^|[,:\s])\s*([ra]tol)\s*=\s*([^,\s]*)")


@dataclass(frozen=True)
class Waiver:
    text: str
    #: Empty for all steps, or all places.
    step: str = ""
    place: str = ""
    rtol: float | None = None
    atol: float | None = None

    @classmethod
    def parse(cls, text: str) -> "Waiver":
        if not isinstance(text, str) or not text.strip(" ,:"):
            raise UsageError(f"A waiver is a string {SYNTAX}, not {text!r}.")
        tolerances = {k: _tolerance(k, v) for k, v in _TOLERANCE.findall(text)}
        target = _TOLERANCE.sub("", text).strip()
        if "=" in target:
            raise UsageError(f"The waiver {text!r} is not of the form {SYNTAX}.")
        step, colon, place = map(str.strip, target.partition(":"))
        if step not in _STEPS:
            if colon and step.isidentifier():
                raise UsageError(
                    f"There is no step {step!r}.{suggestion(step, _STEPS)}"
                )
            step, place = "", target
        # It would cover everything.
        if place and not _keys(place, ()):
            raise UsageError(f"The waiver {text!r} is not of the form {SYNTAX}.")
        return cls(text, step, place, **tolerances)

    @property
    def has_tolerance(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def covers(self, path: str, positional: Sequence[str]) -> bool:
        """`positional` has the names of the arguments that `path` may give by number."""
        place = _keys(self.place, positional)
        return _keys(path, positional)[: len(place)] == place


class Waivers:
    def __init__(self, texts: Iterable[str], positional: Sequence[str] = ()) -> None:
        self.all = [Waiver.parse(text) for text in texts]
        self._positional = positional

    def find(self, step: str, path: str) -> Waiver | None:
        """The waiver that names `path` most closely. The empty path is the whole step."""
        found = (
            waiver
            for waiver in reversed(self.all)
            if waiver.step in ("", step) and waiver.covers(path, self._positional)
        )
        return max(found, key=lambda w: (len(w.place), bool(w.step)), default=None)

    def excuse(self, step: str, cell: Cell) -> Cell:
        """Waive what is not a difference in a value: guards, or the whole step."""
        waiver = self.find(step, NARROW if cell.verdict == "narrow" else "")
        if waiver and not waiver.has_tolerance and not cell.passes:
            cell.waived[waiver.text] = f"{cell.verdict}, {cell.detail}"
            cell.detail = ""
        elif not cell.passes:
            return cell
        cell.verdict = "waived" if cell.waived else "right"
        return cell

    def unused(self, cells: dict[str, Cell], paths: list[str]) -> Iterator[str]:
        names = {".".join(_keys(path, self._positional)) for path in paths}
        for waiver in self.all:
            if any(waiver.text in cell.waived for cell in cells.values()):
                continue
            if any(waiver.covers(path, self._positional) for path in [*paths, NARROW]):
                yield f"The waiver {waiver.text} excused nothing."
            else:
                hint = suggestion(waiver.place, [*names, *_STEPS])
                yield f"The waiver {waiver.text} names nothing in this model.{hint}"


def tolerance_waiver(rtol: float | None, atol: float | None) -> list[str]:
    given = [f"{k}={v}" for k, v in (("rtol", rtol), ("atol", atol)) if v is not None]
    return [",".join(given)] if given else []


def _tolerance(name: str, text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise UsageError(f"{name} must be a number from 0 up, not {text!r}.")
    return value


def _keys(path: str, positional: Sequence[str]) -> list[str]:
    """The same for `output.a` and `output['a']`, and for `args[0]` and its name."""
    keys = re.findall(r"[^][.'\"]+", path)
    if len(keys) > 1 and keys[0] == "kwargs":
        return keys[1:]
    names = {str(index): name for index, name in enumerate(positional)}
    if len(keys) > 1 and keys[0] == "args" and keys[1] in names:
        return [names[keys[1]], *keys[2:]]
    return keys
