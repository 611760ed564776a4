"""Translate the guards of an exported program into C++, for AOTI_RUNTIME_CHECK_INPUTS."""

import ast
import functools
import logging
import math
import re
from typing import Any

import sympy

import torch
import torch.utils._pytree as pytree
from torch.export._input_guards import (
    guards_on_inputs,
    input_paths,
    replace_inputs,
    source_of,
)
from torch.export._unlift import _get_input_guards_for_graph
from torch.fx.experimental.symbolic_shapes import (
    GuardOnDataDependentSymNode,
    ShapeEnv,
    SYMPY_INTERP,
)
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from .codegen.cpp_utils import cexpr


log = logging.getLogger(__name__)

_DIMENSION = re.compile(r"args\[(\d+)\]\.(size|stride)\(\)\[(\d+)\]")


class _WithoutBranches(ast.NodeTransformer):
    """`and`, `or` and `not` would ask for the value of a symbolic operand."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        op = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        operands = map(self.visit, node.values)
        return functools.reduce(lambda a, b: ast.BinOp(a, op, b), operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return ast.Call(ast.Name("sym_not"), [self.visit(node.operand)], [])
        return self.generic_visit(node)


class _Translator:
    """Evaluates guards on symbols that stand for the sizes of the input handles."""

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        self._tensors = tensors
        self._shape_env = ShapeEnv()
        self._cpp_symbols: dict[sympy.Symbol, sympy.Symbol] = {}
        self._scope: dict[str, Any] = {
            **SYMPY_INTERP,
            "math": math,
            "sym_not": torch.sym_not,
            "max": lambda *args: functools.reduce(torch.sym_max, args),
            "min": lambda *args: functools.reduce(torch.sym_min, args),
        }

    def _variable(self, match: re.Match[str]) -> str:
        index, kind, dim = match.groups()
        value = getattr(self._tensors[int(index)], kind)(int(dim))
        if isinstance(value, int):  # Checked along with the dtype.
            return str(value)
        name = f"{kind}_{index}_{dim}"
        if name not in self._scope:
            symbol = self._scope[name] = self._shape_env.create_unbacked_symint()
            torch._check(symbol >= 0)
            self._cpp_symbols[symbol.node.expr] = sympy.Symbol(
                f"ConstantHandle(input_handles[{index}]).{kind}s()[{dim}]",
                integer=True,
                nonnegative=True,
            )
        return name

    def condition(self, guard: str) -> str | None:
        """C++ for a guard on `args`, or None if it always holds."""
        code = _DIMENSION.sub(self._variable, guard)
        if "args[" in code:
            raise NotImplementedError("it reads more than sizes and strides")
        tree = _WithoutBranches().visit(ast.parse(code, mode="eval"))
        result = eval(ast.unparse(tree), self._scope)
        if isinstance(result, bool):
            return None if result else "false"
        expr = result.node.expr.xreplace(self._cpp_symbols)
        return None if expr is sympy.true else cexpr(expr)


def cpp_input_guards(
    gm: torch.fx.GraphModule, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, str]:
    """Map C++ conditions to their messages, for the module() of an exported program."""
    placeholders = gm.graph.find_nodes(op="placeholder")
    is_tensor = [isinstance(n.meta.get("val"), torch.Tensor) for n in placeholders]
    nodes = [node for node, keep in zip(placeholders, is_tensor) if keep]
    tensors = [node.meta["val"] for node in nodes]
    # Ranges have checks of their own, which the config can turn off.
    unbounded = {
        size.node.expr: ValueRanges(0, int_oo)
        for tensor in tensors
        for size in tensor.shape
        if isinstance(size, torch.SymInt)
    }
    codegen = gm.graph._codegen
    if not unbounded or not isinstance(codegen, torch.fx.graph._PyTreeCodeGen):
        return {}
    if pytree.tree_structure((args, kwargs)) != codegen.pytree_info.in_spec:
        return {}  # The caller reports this.

    all_paths = input_paths(codegen.pytree_info.orig_args, (args, kwargs))
    paths = [path for path, keep in zip(all_paths, is_tensor) if keep]
    guards = [
        *_get_input_guards_for_graph(nodes, unbounded, paths),
        *guards_on_inputs(gm.meta["guards_code"], all_paths),
    ]
    handles = {source_of(path): f"args[{i}]" for i, path in enumerate(paths)}
    names = {source_of(p): p[0].key + pytree.keystr(p[1:]) for p in paths}  # type: ignore[attr-defined]
    translator = _Translator(tensors)
    conditions = {}
    # Other inputs are no arguments of the compiled model.
    for guard in guards_on_inputs(guards, paths):
        message = replace_inputs(guard, names)
        try:
            condition = translator.condition(replace_inputs(guard, handles))
        except (NotImplementedError, GuardOnDataDependentSymNode):
            log.warning("AOTI_RUNTIME_CHECK_INPUTS cannot check the guard %s", message)
            continue
        if condition is not None:
            conditions[condition] = f"Guard failed: {message}"
    return conditions
