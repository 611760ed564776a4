"""Chooses other sizes within the dynamic ranges of a program."""

import math
from collections.abc import Iterator
from typing import Any

import sympy

import torch
from torch_patches.checker.calls import Call
from torch_patches.checker.values import resized


#: A size is halved until no dynamic tensor outgrows this, or twice the example's.
MAX_ELEMENTS = 2**23

Sizes = dict[sympy.Symbol, int]
Group = tuple[sympy.Symbol, ...]


class DynamicSizes:
    """The symbols of a program's inputs. Derived sizes follow from their roots."""

    def __init__(
        self, program: torch.export.ExportedProgram, example: Call, names: list[str]
    ) -> None:
        self._example, self._ranges = example, program.range_constraints
        placeholders = program.graph.find_nodes(op="placeholder")
        values = [
            node.meta.get("val")
            for node, spec in zip(placeholders, program.graph_signature.input_specs)
            if spec.kind == torch.export.graph_signature.InputKind.USER_INPUT
        ]
        # For each dynamic size: its leaf, its dimension or None for an int, its formula.
        self._dynamic: list[tuple[int, int | None, sympy.Expr]] = []
        for leaf, value in enumerate(values):
            sizes: Any = [(None, value)]
            if isinstance(value, torch.Tensor) and not value.is_nested:
                sizes = enumerate(value.shape)
            self._dynamic += [
                (leaf, dim, size.node.expr)
                for dim, size in sizes
                if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
            ]
        self._names = [
            names[leaf] if dim is None else f"{names[leaf]}.shape[{dim}]"
            for leaf, dim, _ in self._dynamic
        ]
        self._start = self._solve()
        self._shapes = {
            tuple(s.node.expr if isinstance(s, torch.SymInt) else s for s in val.shape)
            for node in program.graph.nodes
            if isinstance(val := node.meta.get("val"), torch.Tensor)
            and not val.is_nested
            and any(isinstance(s, torch.SymInt) for s in val.shape)
        }

    def choices(self, max_size: int) -> Iterator[Sizes]:
        """The most telling sizes first. Each group moves alone, then all together."""
        options = {group: self._options(group, max_size) for group in self._groups()}
        seen = [self._start]
        for rank, sizes in enumerate(zip(*options.values())):
            moves = [dict.fromkeys(group, size) for group, size in zip(options, sizes)]
            if rank < 2:
                moves.append({s: size for move in moves for s, size in move.items()})
            for move in moves:
                if (choice := self._start | move) not in seen:
                    seen.append(choice)
                    yield choice

    def call(self, choice: Sizes) -> Call:
        leaves = list(self._example.leaves)
        shapes: dict[int, list[int]] = {}
        for leaf, dim, formula in self._dynamic:
            size = int(formula.subs(choice))
            if dim is None:
                leaves[leaf] = size
            else:
                shapes.setdefault(leaf, list(leaves[leaf].shape))[dim] = size
        for leaf, shape in shapes.items():
            leaves[leaf] = resized(leaves[leaf], shape)
        return Call(leaves, self._example.spec)

    def label(self, choice: Sizes) -> str:
        moved: dict[sympy.Expr, str] = {}
        for name, (_, _, formula) in zip(self._names, self._dynamic):
            if (size := formula.subs(choice)) != formula.subs(self._start):
                moved.setdefault(formula, f"{name}={size}")
        return ", ".join(moved.values())

    def _solve(self) -> Sizes:
        """The value of each symbol in the example."""
        known: Sizes = {}
        for leaf, dim, formula in sorted(self._dynamic, key=lambda d: not d[2].is_Atom):
            value, rest = self._example.leaves[leaf], formula.subs(known)
            size = value if dim is None else value.shape[dim]
            if len(rest.free_symbols) == 1:
                (symbol,) = rest.free_symbols
                known[symbol] = int(sympy.solve(rest - size, symbol)[0])
        return known

    def _groups(self) -> list[Group]:
        """Sizes that are equal in the example, in one dimension, stay equal.

        Export need not learn that a mask has as many rows as the tokens.
        """
        dims = {formula: dim for _, dim, formula in reversed(self._dynamic)}
        groups: dict[Any, Group] = {}
        for symbol, size in self._start.items():
            key = (size, dims[symbol]) if dims.get(symbol) is not None else symbol
            groups[key] = (*groups.get(key, ()), symbol)
        return list(groups.values())

    def _options(self, group: Group, max_size: int) -> list[int]:
        start = self._start[group[0]]
        ranges = [self._ranges[symbol] for symbol in group if symbol in self._ranges]
        low = int(max([1, *(bounds.lower for bounds in ranges)]))
        high = int(min([max(max_size, start), *(bounds.upper for bounds in ranges)]))
        limit = max(MAX_ELEMENTS, 2 * self._largest({}))
        while high > start and self._largest(dict.fromkeys(group, high)) > limit:
            high = max(high // 2, start)
        sizes = start + 1, low, high, 2 * start, start - 1
        return [max(low, min(size, high)) for size in sizes]

    def _largest(self, move: Sizes) -> int:
        choice = self._start | move
        counts = (
            sympy.sympify(math.prod(shape)).xreplace(choice) for shape in self._shapes
        )
        known = (count for count in map(sympy.sympify, counts) if count.is_Integer)
        return int(max(known, default=0))
