"""
Prove facts about a size that is rounded, such as ``size // 2 * 2 <= size``.

Sums of multiples, quotients and remainders by constants repeat: when the size grows by
some period, the value grows by a constant. So one period decides for every size.
"""

import functools
import math
from typing import Any, NamedTuple, TYPE_CHECKING

import sympy

import torch
from torch.utils._sympy.functions import FloorDiv, Max, Min, Mod, PythonMod


if TYPE_CHECKING:
    from .symbolic_shapes import ShapeEnv


__all__ = ["clamped_to_size", "holds_for_every_size", "is_always_true"]

_LONGEST_PERIOD = 1024


class _Repeat(NamedTuple):
    period: int
    growth: int


def _repeat(expr: sympy.Expr) -> _Repeat | None:
    if expr.is_Integer or (expr.is_Symbol and expr.is_integer):
        return _Repeat(1, int(expr.is_Symbol))
    parts = [part for arg in expr.args if (part := _repeat(arg)) is not None]
    if not parts or len(parts) != len(expr.args):
        return None
    if isinstance(expr, sympy.Add):
        period = math.lcm(*(part.period for part in parts))
        return _Repeat(period, sum(period // p.period * p.growth for p in parts))
    if len(parts) != 2:
        return None
    if isinstance(expr, sympy.Mul) and expr.args[0].is_Integer:
        return _Repeat(parts[1].period, parts[1].growth * int(expr.args[0]))
    if isinstance(expr, (FloorDiv, Mod, PythonMod)) and expr.args[1].is_Integer:
        (period, growth), divisor = parts[0], int(expr.args[1])
        times = abs(divisor) // math.gcd(growth, divisor)
        quotient = growth * times // divisor if isinstance(expr, FloorDiv) else 0
        return _Repeat(period * times, quotient)
    return None


def _value(expr: sympy.Expr, size: int) -> int:
    if expr.is_Atom:
        return size if expr.is_Symbol else int(expr)
    values = [_value(arg, size) for arg in expr.args]
    if isinstance(expr, (sympy.Add, sympy.Mul)):
        return sum(values) if expr.is_Add else math.prod(values)
    return divmod(values[0], values[1])[0 if isinstance(expr, FloorDiv) else 1]


@functools.lru_cache(maxsize=1024)
def _is_never_negative(expr: sympy.Expr, smallest: int) -> bool:
    repeat = _repeat(expr)
    if repeat is None or repeat.growth < 0 or repeat.period > _LONGEST_PERIOD:
        return False
    return all(_value(expr, smallest + n) >= 0 for n in range(repeat.period))


def _is_at_least(a: sympy.Expr, b: sympy.Expr, env: "ShapeEnv") -> bool:
    difference = a - b
    if difference.is_Integer:
        return bool(difference >= 0)
    for term in sympy.Add.make_args(difference):
        factor, rest = term.as_coeff_Mul()
        if isinstance(rest, Max if factor > 0 else Min):
            return any(
                _is_at_least(factor * x, term - difference, env) for x in rest.args
            )
    if len(difference.free_symbols) != 1:
        return False
    (symbol,) = difference.free_symbols
    lower = env.var_to_range[symbol].lower if symbol in env.var_to_range else None
    if not isinstance(lower, sympy.Integer):
        return False
    # A program accepts a 1 where the range starts at 2.
    return _is_never_negative(difference, 1 if lower == 2 else int(lower))


def holds_for_every_size(fact: sympy.Basic, env: "ShapeEnv") -> bool:
    """False means that no proof was found."""
    if isinstance(fact, (sympy.And, sympy.Or)):
        join = all if isinstance(fact, sympy.And) else any
        return join(holds_for_every_size(part, env) for part in fact.args)
    if not (
        isinstance(fact, sympy.Rel) and fact.lhs.is_integer and fact.rhs.is_integer
    ):
        return False
    a, b = fact.args
    if fact.rel_op == "==":
        return _is_at_least(a, b, env) and _is_at_least(b, a, env)
    if fact.rel_op == "!=":
        return _is_at_least(a, b + 1, env) or _is_at_least(b, a + 1, env)
    margin = 0 if fact.rel_op.endswith("=") else 1
    return _is_at_least(fact.gts, fact.lts + margin, env)


def is_always_true(condition: bool | torch.SymBool) -> bool:
    if isinstance(condition, torch.SymBool):
        return holds_for_every_size(condition.node.expr, condition.node.shape_env)
    return condition


def clamped_to_size(bound: Any, size: sympy.Expr, env: "ShapeEnv") -> Any:
    """The size, for a bound of a slice that is never less."""
    is_past = isinstance(bound, sympy.Expr) and _is_at_least(bound, sympy.S(size), env)
    return size if is_past else bound
