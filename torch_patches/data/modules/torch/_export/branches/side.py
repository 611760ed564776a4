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
from torch._export.branches.path import aliased, owner, Path, sizes, symbols, unbacked
from torch._export.state_assignments import layout
from torch._subclasses._tensor_writes import written_nodes
from torch.export._squeezed_sizes import _RANK_WAS_READ
from torch.fx import Node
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


__all__ = ["box", "Needs", "Side"]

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


def _renewed(number: Any) -> Any:
    """The same number, under a new symbol."""
    return (_unread(number) if torch.is_tensor(number) else box(number)).item()


def _has_unbacked(value: Any) -> bool:
    return isinstance(value, py_sym_types) and bool(free_unbacked_symbols(value))


def _is_computed(node: Node) -> bool:
    """Whether it is a number that can be worked out again from other numbers."""
    is_number = isinstance(node.meta.get("val"), py_sym_types)
    return is_number and not isinstance(node.target, torch._ops.OpOverload)


class Needs:
    """What ``paths`` take, from segment ``depth`` on, from the segments before it."""

    def __init__(
        self, paths: list[Path], depth: int, have: Side, wanted: Any, copied: Any = ()
    ) -> None:
        """``copied`` names memory that the other side of the branch writes to."""
        self.written = {n.name: n for path in paths for n in path.written_from(depth)}
        copied = {*copied, *self.written}
        self.nodes: dict[str, Node] = {}
        found: dict[sympy.Symbol, None] = {}

        def need(node: Node) -> None:
            if node.name in self.nodes or node.op == "get_attr":
                return
            # A view must be made again, from the side's own copy of its memory.
            is_view = (first := owner(node)) is not node and first.name in copied
            is_number = node.op != "placeholder" and _is_computed(node)
            if is_view and _is_itself(node):
                need(aliased(node))
            elif is_view or is_number or node.name not in have.values:
                for source in node.all_input_nodes:
                    need(source)
            else:
                self.nodes[node.name] = node
                found.update(symbols(node))

        for node in self.written.values():
            need(node)
        for path in paths:
            segments = path.segments[depth:]
            users = [*path.nodes_from(depth), *(s.end for s in segments if s.end)]
            sources = [n for user in users for n in user.all_input_nodes]
            sources += [path.outputs[slot] for slot in wanted if isinstance(slot, int)]
            for node in sources:
                if isinstance(node, Node) and path.depth[node] < depth:
                    if node.target is not torch.amp.autocast_mode._enter_autocast:
                        need(node)
            for assertion in (e for segment in segments for e in segment.assertions):
                found.update(dict.fromkeys(sorted(assertion.free_symbols, key=str)))
        self.symbols = [symbol for symbol in found if symbol in have.values]


def _is_itself(node: Node) -> bool:
    """Whether the result is an input, so that the call need not be repeated."""
    parent = aliased(node)
    is_getitem = not isinstance(node.target, torch._ops.OpOverload)
    same = str(layout(parent.meta["val"])) == str(layout(node.meta["val"]))
    return parent in written_nodes(node) or (is_getitem and same)


class Side:
    def __init__(self, values: dict[Any, Any], facts: list[sympy.Basic]) -> None:
        # By the name of a node, or by a symbol, of the paths.
        self.values, self.facts = values, list(facts)
        self.is_outermost = True

    def get(self, path: Path, argument: Any) -> Any:
        def value(node: Node) -> Any:
            if node.op == "get_attr":
                return path.attributes[node.target]
            if node.name not in self.values:
                if aliased(node) is not None and _is_itself(node):
                    return value(aliased(node))
                self.replay(path, node)
            return self.values[node.name]

        return map_arg(argument, value)

    def replay(self, path: Path, node: Node) -> None:
        args, kwargs = self.get(path, (node.args, node.kwargs))
        given = {s for source in node.all_input_nodes for s in symbols(source)}
        reads_data = bool(unbacked(symbols(node).keys() - given))
        with fx_traceback.set_current_meta(node):
            if reads_data and not self.is_outermost and hasattr(node.target, "tags"):
                tensors = list(filter(torch.is_tensor, pytree.tree_leaves(args)))

                def is_read(t: Any) -> bool:
                    if not torch.is_tensor(t) or t.is_complex():
                        return False
                    return len(tensors) == 1 or t.dtype in (torch.bool, torch.uint8)

                args = pytree.tree_map_only(is_read, _unread, args)
            result = node.target(*args, **kwargs)
            if _RANK_WAS_READ in node.meta:
                result.dim()
            self.bind(node, result, compare=reads_data)

    def bind(self, node: Node, value: Any, compare: bool = False) -> None:
        self.values[node.name] = value
        for traced, size in zip(sizes(node.meta.get("val")), sizes(value)):
            if isinstance(traced, py_sym_types) and traced.node._expr.is_Symbol:
                known = self.values.setdefault(traced.node._expr, size)
                if compare and known is not size and isinstance(size, torch.SymInt):
                    self._assert(known == size)

    def _evaluate(self, expr: sympy.Basic) -> Any:
        is_known = expr.free_symbols <= self.values.keys()
        if is_known and not _has_uninterpretable_sympy_function(expr):
            return sympy_interp(PythonReferenceAnalysis, self.values, expr)
        return None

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

    def renew(self, needs: Needs, outer: Side) -> None:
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
        self.check([fact for fact in self.facts if fact.free_symbols & renewed])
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
            if not isinstance(old, torch.Tensor):
                return _renewed(value) if new is None else new
            new = _renewed(sizes(value)[dim]) if new is None else new
            # Unlike a view, this ties the new size to the old one in no way.
            value = value.index_select(dim, torch.arange(new, device=value.device))
        return value
