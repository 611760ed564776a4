"""What each architecture gives to the survey."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch


BATCH = 2


class Example(NamedTuple):
    model: torch.nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    dynamic_shapes: Any


class Architecture(NamedTuple):
    name: str
    library: str
    kind: str
    build: Callable[[], Example]
    #: Whether the series exports it with `trace_both_branches`.
    branches: bool = False


def dynamic(*dims: int) -> dict[int, Any]:
    """Export fails if it fixes one of `dims`, but may narrow its range."""
    return dict.fromkeys(dims, torch.export.Dim.DYNAMIC)


def by_keyword(model: torch.nn.Module, **inputs: tuple[Any, Any]) -> Example:
    """Each input is a value and its dynamic shape."""
    kwargs = {name: value for name, (value, _) in inputs.items()}
    shapes = {name: shape for name, (_, shape) in inputs.items()}
    return Example(model.eval(), (), kwargs, shapes)


def on_images(model: torch.nn.Module, side: int, any_size: bool) -> Example:
    shape = dynamic(0, 2, 3) if any_size else dynamic(0)
    return Example(model.eval(), (torch.rand(BATCH, 3, side, side),), {}, (shape,))
