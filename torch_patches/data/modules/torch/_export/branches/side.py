"""The values of one side of a branch, and the replay of nodes on them.

A shape environment keeps whatever it learns of a symbol, while a side may only learn
for itself. So a side starts by giving each data-dependent size a symbol of its own. That
is part of the graph, and holds for every later trace of the program too.
"""

from __future__ import annotations

import sys
from typing import Any, TYPE_CHECKING

import torch
import torch.fx.traceback as fx_traceback
import torch.utils._pytree as pytree
from torch._export.branches.layouts import (
    aliasing_as_traced,
    memory_order,
    permuted,
    unpermuted,
)
from torch._export.branches.values import (
    aliased,
    in_terms_of,
    is_itself,
    is_long_sum,
    sizes,
    unbacked,
)
from torch.export._squeezed_sizes import _RANK_WAS_READ
from torch.fx.experimental.symbolic_shapes import (
    _has_uninterpretable_sympy_function,
    free_unbacked_symbols,
    statically_known_true,
)
from torch.fx.node import map_arg
from torch.types import py_sym_types
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis


if TYPE_CHECKING:
    from collections.abc import Iterable

    import sympy

    from torch._export.branches.needs import Needs
    from torch._export.branches.path import Path
    from torch.fx import Node


__all__ = ["as_result", "box", "Operands", "Side"]

aten = torch.ops.aten


def box(value: Any) -> torch.Tensor:
    """A number as a 0-d tensor, which is all that cond can pass in both directions."""
    if isinstance(value, torch.Tensor):
        return value
    kind = value.node.pytype if isinstance(value, py_sym_types) else type(value)
    dtype = {bool: torch.bool, int: torch.int64, float: torch.float64}[kind]
    return torch.scalar_tensor(value, dtype=dtype, device="cpu")


def _unread(t: torch.Tensor) -> torch.Tensor:
    """A fake tensor remembers the symbol of its item() and nonzero(), from any side.

    Inductor would remove a clone before it traces the sides again.
    """
    return torch.maximum(t, t)


def as_result(value: Any) -> torch.Tensor:
    """The sides of cond must agree on the layout, and return no input."""
    t = box(value)
    with torch._C.DisableTorchFunction():
        has_offset = not statically_known_true(t.storage_offset() == 0)
    if has_offset:  # Inductor would take a clone of it for nothing.
        t = t.neg().neg() if t.is_complex() else _unread(t)
    return t.clone(memory_format=torch.contiguous_format)


def _renewed(number: Any) -> Any:
    """The same number, under a new symbol."""
    return (_unread(number) if torch.is_tensor(number) else box(number)).item()


def _has_unbacked(value: Any) -> bool:
    return isinstance(value, py_sym_types) and bool(free_unbacked_symbols(value))


class Operands:
    """Values as the operands of a subgraph, which must be distinct tensors and ints."""

    def __init__(self, values: dict[Any, Any], names: list[Any]) -> None:
        self.given = {name: values[name] for name in names}
        self.keys: dict[Any, Any] = {}
        self.by_key: dict[Any, Any] = {}
        for name, value in self.given.items():
            is_tensor = torch.is_tensor(value)
            if is_tensor or type(value) in py_sym_types:
                key = self.keys[name] = id(value) if is_tensor else value.node.expr
                if key not in self.by_key:
                    is_int = isinstance(value, torch.SymInt)
                    self.by_key[key] = value if is_int else box(value)
        self.values = tuple(self.by_key.values())

    def inside(self, arguments: Any, names: list[Any]) -> dict[Any, Any]:
        inputs = dict(zip(self.by_key, arguments))
        return {
            n: inputs[self.keys[n]] if n in self.keys else self.given[n] for n in names
        }


class Side:
    def __init__(
        self, values: dict[Any, Any], facts: list[sympy.Basic], is_outermost: bool
    ) -> None:
        # By the name of a node, or by a symbol, of the paths.
        self.values, self.facts = values, list(facts)
        self.is_outermost = is_outermost
        # From then on, a size that is read again must not get its old symbol.
        self.follows_branch = not is_outermost

    def get(self, path: Path, argument: Any) -> Any:
        def value(node: Node) -> Any:
            if node.op == "get_attr":
                return path.attributes[node.target]
            if node.name not in self.values:
                if is_itself(node):
                    return value(aliased(node))
                self.replay(path, node)
            return self.values[node.name]

        return map_arg(argument, value)

    def replay(self, path: Path, node: Node) -> None:
        args, kwargs = self.get(path, (node.args, node.kwargs))
        reads_data = bool(unbacked(node) - unbacked(*node.all_input_nodes))
        with fx_traceback.set_current_meta(node):
            is_operator = hasattr(node.target, "tags")
            rereads = reads_data and is_operator and self.follows_branch
            # A view has a new size only from a number, and must keep its base.
            if rereads and aliased(node) is None:
                tensors = list(filter(torch.is_tensor, pytree.tree_leaves(args)))

                def is_read(t: Any) -> bool:
                    if not torch.is_tensor(t) or t.is_complex():
                        return False
                    return len(tensors) == 1 or t.dtype in (torch.bool, torch.uint8)

                args = pytree.tree_map_only(is_read, _unread, args)
            result = node.target(*args, **kwargs)
            result = aliasing_as_traced(node, args[0] if args else None, result)
            if _RANK_WAS_READ in node.meta:
                result.dim()
            self.bind(node, result, compare=reads_data)

    def bind(self, node: Node, value: Any, compare: bool = False) -> None:
        self.values[node.name] = value
        for traced, size in zip(sizes(node.meta.get("val")), sizes(value)):
            if not isinstance(traced, py_sym_types):
                continue
            if (expr := traced.node._expr).is_Symbol or is_long_sum(expr):
                known = self.values.setdefault(expr, size)
                if compare and known is not size and isinstance(size, torch.SymInt):
                    self._assert(known == size)

    def _evaluate(self, expr: sympy.Basic) -> Any:
        expr, names = in_terms_of(expr, self.values)
        is_known = all(name in self.values for name in names.values())
        if is_known and not _has_uninterpretable_sympy_function(expr):
            values = {symbol: self.values[name] for symbol, name in names.items()}
            return sympy_interp(PythonReferenceAnalysis, values, expr)
        return None

    def symbols_of(self, facts: list[sympy.Basic]) -> set[sympy.Basic]:
        names = (in_terms_of(fact, self.values)[1].values() for fact in facts)
        return {
            name for group in names for name in group if free_unbacked_symbols(name)
        }

    def _assert(self, condition: Any) -> None:
        if not statically_known_true(condition):
            aten._assert_scalar.default(condition, f"Expected {condition}")

    def check(self, assertions: Iterable[sympy.Basic]) -> list[sympy.Basic]:
        """Makes the assertions whose symbols have values, and returns the others."""
        waiting = []
        for expr in assertions:
            if (condition := self._evaluate(expr)) is None:
                waiting.append(expr)
            else:
                self._assert(condition)
                if expr not in self.facts:
                    self.facts.append(expr)
        return waiting

    def unbox(self, outer: dict[Any, Any]) -> None:
        for name, value in self.values.items():
            if isinstance(outer[name], (torch.SymFloat, torch.SymBool)):
                self.values[name] = _renewed(value)

    def renewed(self, needs: Needs, wanted: list[Any], facts: Any = ()) -> Side:
        """With new symbols, in the same graph."""
        names = [*needs.names, *filter(self.values.__contains__, wanted)]
        side = Side({n: self.values[n] for n in names}, self.facts, self.is_outermost)
        side.follows_branch = self.follows_branch
        side.renew(needs, self, facts)
        return side

    def renew(self, needs: Needs, outer: Side, facts: Any) -> None:
        """Gives new symbols to what has the data-dependent ones of ``outer``."""
        renewed = {s for s in needs.symbols if _has_unbacked(outer.values[s])}
        for symbol in filter(renewed.__contains__, needs.symbols):
            old = outer.values[symbol]
            new = self.values[symbol] = _renewed(self.values[symbol])
            if isinstance(old, torch.SymInt):
                bounds = old.node.shape_env.bound_sympy(old.node.expr)
                if bounds.lower.is_Integer:
                    self._assert(new >= int(bounds.lower))
                if bounds.upper.is_Integer and bounds.upper < sys.maxsize - 1:
                    self._assert(new <= int(bounds.upper))
        self.check([fact for fact in self.facts if self.symbols_of([fact]) & renewed])
        self.check(facts)
        for name, node in needs.nodes.items():
            is_state = node.op == "placeholder" and name in needs.written
            if not (is_state and self.is_outermost):
                self.values[name] = self._resized(node, outer.values[name])

    def _resized(self, node: Node, old: Any) -> Any:
        value = self.values[node.name]
        for dim, (traced, size) in enumerate(zip(sizes(node.meta["val"]), sizes(old))):
            if not _has_unbacked(size):
                continue
            is_symbolic = isinstance(traced, py_sym_types)
            new = self._evaluate(traced.node._expr) if is_symbolic else traced
            is_count = isinstance(new, torch.SymInt)
            if (
                is_count
                and statically_known_true(new <= 0)
                and statically_known_true(new >= 0)
            ):
                new = 0  # Inductor cannot reshape by a symbol that is known to be 0.
            if not isinstance(old, torch.Tensor):
                return _renewed(value) if new is None else new
            new = _renewed(sizes(value)[dim]) if new is None else new
            # Unlike a view, this ties the new size to the old one in no way.
            order, index = memory_order(old), torch.arange(new, device=value.device)
            value = permuted(value, order).index_select(order.index(dim), index)
            value = unpermuted(value, order)
        return value
