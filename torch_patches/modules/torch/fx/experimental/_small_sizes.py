"""
Which guards keep a derived dimension from its declared minimum for no reason?

Tracing assumes that a dynamic size is at least 2, so it records no ``n != 1`` when
an operator asks about contiguity or broadcasting, and the program accepts the 0 or 1
that ``Dim`` declares. That a size is ``3 * n`` is only known after tracing, so the
same question about ``size // 3`` does leave a guard.

Such a guard can go, unless the model's own code would branch another way there.
Guards cannot tell: once an operator has asked, the model gets its answer for free.
"""

import sys
import weakref
from typing import Any, TYPE_CHECKING

import sympy


if TYPE_CHECKING:
    from .sym_node import SymNode
    from .symbolic_shapes import ShapeEnv


__all__ = ["is_needless_at_minimum", "record_condition"]

# The conditions that a model has branched on, each in the form that held.
_conditions: "weakref.WeakKeyDictionary[ShapeEnv, set[sympy.Basic]]" = (
    weakref.WeakKeyDictionary()
)

_EVALUATION = (
    "torch",
    "torch.fx.experimental.sym_node",
    "torch.fx.experimental.symbolic_shapes",
    __name__,
)


def _asked_by_model() -> bool:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in _EVALUATION:
        frame = frame.f_back
    module = frame.f_globals.get("__name__") or ""
    if module.startswith("torch._dynamo.variables"):  # It interprets the model.
        return True
    return not module.startswith(("torch._", "torch.fx.", "torch.utils."))


def record_condition(shape_env: "ShapeEnv", node: "SymNode") -> None:
    conditions = _conditions.setdefault(shape_env, set())
    if isinstance(node.hint, bool) and _asked_by_model():
        conditions.add(node.expr if node.hint else sympy.Not(node.expr))


def _excludes_zero_or_one(guard: sympy.Basic) -> bool:
    if not isinstance(guard, sympy.Rel):
        return False
    if guard.lhs.is_number:
        guard = guard.reversed
    return (guard.rel_op, guard.rhs) in (("!=", 0), ("!=", 1), (">", 1), (">=", 2))


def is_needless_at_minimum(
    guard: sympy.Basic, shape_env: "ShapeEnv", declared_ranges: dict[Any, Any]
) -> bool:
    if shape_env not in _conditions or not _excludes_zero_or_one(guard):
        return False
    in_roots = shape_env.replace(guard)
    roots = {
        root
        for symbol in guard.free_symbols
        if not (derived := shape_env.replace(symbol)).is_Atom
        for root in derived.free_symbols
    }
    minimums = {
        root: declared_ranges[root].lower
        for root in roots
        if root in declared_ranges and declared_ranges[root].lower < 2
    }
    # A size that can only be 2 was traced as a constant, with no guards to show it.
    if not minimums or any(shape_env.var_to_range[r].is_singleton() for r in minimums):
        return False
    if shape_env.bound_sympy(in_roots).lower is not sympy.true:
        return False
    conditions = [shape_env.replace(condition) for condition in _conditions[shape_env]]
    return all(
        _holds_at(condition, root, size)
        for root, minimum in minimums.items()
        for size in range(max(minimum, 0), 2)
        for condition in conditions
        if root in condition.free_symbols
    )


def _holds_at(condition: sympy.Basic, root: sympy.Symbol, size: int) -> bool:
    try:
        return condition.xreplace({root: sympy.Integer(size)}) is sympy.true
    except (ZeroDivisionError, ValueError, AssertionError):
        # An operator, such as Mod, is not defined there.
        return False
