"""Which sizes a program takes, and which its user asked for."""

import inspect
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sympy

import torch
from torch.utils import _pytree as pytree
from torch_patches.checker.calls import Call, children
from torch_patches.errors import UsageError


#: A leaf of the arguments, and a dimension of it, or None for an int.
Axis = tuple[int, int | None]
Range = tuple[float, float]


class Declared(NamedTuple):
    """What ``dynamic_shapes`` says of a size."""

    low: float
    high: float
    #: Export may silently narrow ``Dim.DYNAMIC``, and even fix ``Dim.AUTO``.
    is_hint: bool


@dataclass
class Input:
    """A tensor has a dtype and a shape of formulas. Anything else has a value."""

    dtype: torch.dtype | None = None
    shape: tuple[sympy.Expr, ...] | None = None
    value: Any = None

    @classmethod
    def of(cls, value: Any) -> "Input":
        if not isinstance(value, torch.Tensor):
            return cls(
                value=_formula(value) if isinstance(value, torch.SymInt) else value
            )
        shape = None if value.is_nested else tuple(map(_formula, value.shape))
        return cls(value.dtype, shape)

    def __str__(self) -> str:
        if self.dtype is None:
            return "any int" if isinstance(self.value, sympy.Expr) else repr(self.value)
        sizes = ", ".join(str(n) if n.is_number else "*" for n in self.shape or ())
        return f"{str(self.dtype).removeprefix('torch.')}[{sizes}]"


@dataclass
class Signature:
    #: By leaf of the arguments. A file may leave out those that are not tensors.
    inputs: dict[int, Input]
    ranges: dict[sympy.Expr, Range] = field(default_factory=dict)
    #: The shapes of the tensors that the program makes, if it tells.
    shapes: set[tuple[sympy.Expr, ...]] | None = None

    @classmethod
    def of(cls, program: torch.export.ExportedProgram) -> "Signature":
        shapes = set()
        for node in program.graph.nodes:
            if shape := Input.of(node.meta.get("val")).shape:
                shapes.add(shape)
                if "scaled_dot_product" in str(node.target):
                    # Decomposed, it has a score for each query and key.
                    shapes.add((*shape[:-1], *shape[-2:-1]))
        ranges = {
            formula: (_bound(bounds.lower), _bound(bounds.upper))
            for formula, bounds in program.range_constraints.items()
        }
        return cls(dict(enumerate(map(Input.of, user_inputs(program)))), ranges, shapes)

    def formulas(self) -> dict[Axis, sympy.Expr]:
        """Of all sizes, and of the ints that are dynamic."""
        formulas: dict[Axis, sympy.Expr] = {}
        for leaf, taken in self.inputs.items():
            formulas |= {(leaf, dim): n for dim, n in enumerate(taken.shape or ())}
            if isinstance(taken.value, sympy.Expr):
                formulas[leaf, None] = taken.value
        return formulas

    def short_of(self, declared: dict[Axis, Declared]) -> dict[Axis, Declared]:
        """The declared sizes that this has fixed, or that it ends too early."""
        short = {}
        for axis, formula in self.formulas().items():
            if asked := declared.get(axis):
                low, high = self.ranges.get(formula, (0, math.inf))
                if formula.is_number:
                    short[axis] = asked
                elif high < asked.high < math.inf:
                    short[axis] = Declared(max(low, 1), asked.high, False)
        return short

    def require_fit(self, example: Call, names: list[str], file: str) -> None:
        for leaf, taken in self.inputs.items():
            given = Input.of(example.leaves[leaf])
            if not self._fits(given, taken):
                raise OtherInputs(
                    file, f"as {names[leaf]} it takes {taken}, not {given}"
                )
        for axis, formula in self.formulas().items():
            low, high = self.ranges.get(formula, (0, math.inf))
            size = size_at(example, axis)
            # Export writes 2 where there is no lower end.
            if size > high or size < low > 2:
                name = axis_name(names, axis)
                raise OtherInputs(file, f"it takes {name} in {low}..{high}, not {size}")

    @staticmethod
    def _fits(given: Input, taken: Input) -> bool:
        if given.dtype is None and taken.dtype is None:
            if isinstance(taken.value, sympy.Expr):
                return type(given.value) is int
            is_plain = isinstance(given.value, bool | int | float | str | None)
            return not is_plain or given.value == taken.value
        have, want = given.shape or (), taken.shape or ()
        return (
            given.dtype == taken.dtype
            and (taken.shape is None or len(have) == len(want))
            and all(a == b or not b.is_number for a, b in zip(have, want))
        )


class OtherInputs(UsageError):
    def __init__(self, file: str, reason: str) -> None:
        super().__init__(f"{file} is for other inputs: {reason}.")


def user_inputs(program: torch.export.ExportedProgram) -> list[Any]:
    """What export traced with, in the order of the arguments' leaves."""
    placeholders = program.graph.find_nodes(op="placeholder")
    return [
        node.meta.get("val", getattr(spec.arg, "value", None))
        for node, spec in zip(placeholders, program.graph_signature.input_specs)
        if spec.kind == torch.export.graph_signature.InputKind.USER_INPUT
    ]


def declared_ranges(
    model: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any
) -> dict[Axis, Declared]:
    if hasattr(dynamic_shapes, "dynamic_shapes"):
        dynamic_shapes = dynamic_shapes.dynamic_shapes(model, args, kwargs)
    if not isinstance(dynamic_shapes, Mapping | list | tuple):
        return {}
    arguments = inspect.signature(model.forward).bind(*args, **kwargs).arguments
    if isinstance(dynamic_shapes, Mapping):
        arguments |= kwargs
    shapes = {id(x): shape for x, shape in _with_shapes(arguments, dynamic_shapes)}
    return {
        (leaf, dim % x.ndim): Declared(
            size.min or 0, _bound(size.max or math.inf), hasattr(size, "type")
        )
        for leaf, x in enumerate(pytree.tree_leaves((args, kwargs)))
        for dim, size in (children(shapes.get(id(x))) or {}).items()
        if hasattr(size, "min") and x.ndim
        if getattr(size, "type", "") != torch.export.Dim.STATIC.type
    }


def size_at(call: Call, axis: Axis) -> int:
    leaf, dim = axis
    return call.leaves[leaf] if dim is None else call.leaves[leaf].shape[dim]


def axis_name(names: list[str], axis: Axis) -> str:
    leaf, dim = axis
    return names[leaf] if dim is None else f"{names[leaf]}.shape[{dim}]"


def _with_shapes(value: Any, shape: Any) -> Iterator[tuple[torch.Tensor, Any]]:
    if isinstance(value, torch.Tensor):
        yield value, shape
        return
    parts, shapes = children(value) or {}, children(shape) or {}
    if not (isinstance(value, Mapping) and isinstance(shape, Mapping)):
        shapes = dict(zip(parts, shapes.values()))
    for key in parts.keys() & shapes.keys():
        yield from _with_shapes(parts[key], shapes[key])


def _formula(size: Any) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def _bound(value: Any) -> float:
    """Infinity has several spellings in torch."""
    return (
        int(value) if -(2**62) < value < 2**62 else math.inf * (1 if value > 0 else -1)
    )
