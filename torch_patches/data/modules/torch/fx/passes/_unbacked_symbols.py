"""Give the data-dependent sizes of a re-run node the symbols that it had before."""

from typing import Any

import sympy

import torch
from torch._subclasses.fake_tensor import maybe_get_fake_mode
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import (
    _free_unbacked_symbols_with_path,
    free_unbacked_symbols,
    rebind_unbacked,
    ShapeEnv,
)
from torch.utils import _pytree as pytree
from torch.utils._sympy.symbol import make_symbol, SymT


_SYM_TYPES = (torch.SymInt, torch.SymFloat, torch.SymBool)


def shape_env_of(value: Any) -> ShapeEnv | None:
    """The ShapeEnv that a recorded value belongs to, if it names one."""
    for leaf in pytree.tree_leaves(value):
        if isinstance(leaf, _SYM_TYPES):
            return getattr(leaf.node, "shape_env", None)
        if (mode := maybe_get_fake_mode(leaf)) is not None:
            return mode.shape_env
    return None


def unbacked_symbol(value: Any) -> sympy.Symbol | None:
    """The symbol that ``value`` was created with, if it is a bare unbacked one."""
    if not isinstance(value, _SYM_TYPES):
        return None
    expr = getattr(value.node, "_expr", None)
    is_unbacked = isinstance(expr, sympy.Symbol) and free_unbacked_symbols(expr)
    return expr if is_unbacked else None


def _symbol_at(value: Any, path: pytree.KeyPath) -> sympy.Symbol | None:
    try:
        return unbacked_symbol(pytree.key_get(value, path))
    except (AttributeError, IndexError, TypeError):
        # The graph was edited, and the value now has another structure.
        return None


class NewSymbols:
    """The symbols that a ShapeEnv allocates from now on, while one node runs."""

    def __init__(self, shape_env: ShapeEnv | None) -> None:
        self._shape_env = shape_env
        self._first_int = shape_env.unbacked_symint_counter if shape_env else 0
        self._first_float = shape_env.unbacked_symfloat_counter if shape_env else 0

    def allocated(self) -> set[sympy.Symbol]:
        if self._shape_env is None:
            return set()
        ints = range(self._first_int, self._shape_env.unbacked_symint_counter)
        floats = range(self._first_float, self._shape_env.unbacked_symfloat_counter)
        symbols = {make_symbol(SymT.UNBACKED_INT, i, integer=True) for i in ints}
        return symbols | {make_symbol(SymT.UNBACKED_FLOAT, i) for i in floats}

    def discard_older(self, unless_in: Any = None) -> None:
        """Do not ask this node to bind symbols that loading, say, left pending."""
        if self._shape_env and (
            pending := self._shape_env.pending_fresh_unbacked_symbols
        ):
            own = self.allocated()
            own |= _free_unbacked_symbols_with_path(
                unless_in, (), shape_env=self._shape_env, pending=set(pending)
            ).keys()
            pending[:] = [symbol for symbol in pending if symbol in own]

    def _recorded_here(self, node: Node) -> bool:
        # Symbols compare by name, and every ShapeEnv has a u0.
        shape_env = self._shape_env
        return (
            shape_env is not None
            and shape_env_of(node.meta.get("val")) in (shape_env, None)
            and all(
                symbol in shape_env.var_to_range
                for symbol in node.meta.get("unbacked_bindings") or ()
            )
        )

    def _is_another(self, found: sympy.Symbol | None, bound: sympy.Symbol) -> bool:
        renamings = self._shape_env.unbacked_renamings if self._shape_env else {}
        same = renamings.get(found, found) == renamings.get(bound, bound)
        return not same and found not in self.allocated()

    def rename_to_recorded(self, node: Node, result: Any) -> set[sympy.Symbol]:
        """Rename each new symbol in ``result`` to the one ``node`` has in its place.

        What is known about the recorded symbols then still holds, and values that
        are not computed again, such as a program's constraints, stay valid.
        Returns the new symbols that ``node`` had a value, but no binding, for.
        """
        shape_env, allocated = self._shape_env, self.allocated()
        if shape_env is None or not allocated or not self._recorded_here(node):
            return set()
        renamings = shape_env.unbacked_renamings
        pending = {symbol for symbol in allocated if symbol not in renamings}
        bindings = node.meta.get("unbacked_bindings") or {}
        found = _free_unbacked_symbols_with_path(
            result, (), shape_env=shape_env, pending=pending
        )
        bound_elsewhere = set()
        for new, path in found.items():
            old = next((s for s, at in bindings.items() if at == path), None)
            if old is None:
                old = _symbol_at(node.meta.get("val"), path)
            if old is None or old in allocated or old.is_integer != new.is_integer:
                continue
            shape_env._rename_unbacked_to(new, renamings.get(old, old))
            if old not in bindings:
                bound_elsewhere.add(new)
        return bound_elsewhere

    def rebind(self, node: Node, result: Any) -> None:
        """Equate the bindings of ``node`` with ``result``, or drop foreign ones."""
        shape_env = self._shape_env
        self.discard_older(unless_in=result if node.op == "placeholder" else None)
        if node.op != "placeholder" and node.meta.get("unbacked_bindings"):
            allocated = self.allocated()
            bindings = node.meta["unbacked_bindings"]
            if not self._recorded_here(node) or not allocated.isdisjoint(bindings):
                del node.meta["unbacked_bindings"]
            elif all(
                self._is_another(_symbol_at(result, path), symbol)
                for symbol, path in bindings.items()
            ):
                # The result is another node's symbol by now, as after a memo hit.
                rebind_unbacked(shape_env, node, result)
        self.rename_to_recorded(node, result)
