"""
Python's ``//`` and ``%`` of floats.

``FloorDiv`` and ``Mod`` are simplified, bounded and printed as integers. Nor is
``a // b`` the floor of ``a / b``, which is rounded first: ``3 // 0.1`` is 29.
"""

import operator
from typing import Any

import sympy

from .functions import FloatTrueDiv, FloorToInt, Mod, PythonMod


__all__ = ["FLOAT_DIVISIONS", "FloatFloorDiv", "FloatMod"]


def _fold(op: Any, a: sympy.Expr, b: sympy.Expr) -> sympy.Expr | None:
    if not (a.is_Number and b.is_Number):
        return None
    return sympy.Float(op(float(a), float(b)))


class FloatMod(sympy.Function):
    is_real = True
    precedence: int = 35  # lower precedence than add

    @classmethod
    def eval(cls, a: sympy.Expr, b: sympy.Expr) -> sympy.Expr | None:
        return _fold(operator.mod, a, b)

    def _sympyrepr(self, printer: Any) -> str:
        # A saved program names only the functions that every reader knows.
        return printer._print(PythonMod(*self.args, evaluate=False))

    def _torch_sympystr(self, printer: Any) -> str:
        from .printers import CppPrinter

        is_plain = all(arg.is_nonnegative for arg in self.args)
        if not isinstance(printer, CppPrinter):
            mod = Mod if is_plain else PythonMod
            return f"({printer._print(mod(*self.args, evaluate=False))})"
        a, b = (f"static_cast<double>({printer._print(arg)})" for arg in self.args)
        rest = f"std::fmod({a}, {b})"
        if is_plain:
            return rest
        return f"({rest} + ({rest} != 0 && ({rest} < 0) != ({b} < 0) ? {b} : 0.0))"


class FloatFloorDiv(sympy.Function):
    is_real = True
    precedence: int = 35  # lower precedence than add

    @classmethod
    def eval(cls, a: sympy.Expr, b: sympy.Expr) -> sympy.Expr | None:
        return _fold(operator.floordiv, a, b)

    def _torch_sympystr(self, printer: Any) -> str:
        # The remainder is exact, so this quotient is next to the whole number.
        a, b = self.args
        quotient = FloatTrueDiv(a - FloatMod(a, b), b)
        return f"({printer._print(FloorToInt(quotient + 0.5))})"


FLOAT_DIVISIONS = {"int_floordiv": FloatFloorDiv, "mod": FloatMod}
