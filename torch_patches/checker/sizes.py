"""Chooses other sizes, and makes calls that have them."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import sympy

import torch
from torch_patches.checker.calls import Call, rank
from torch_patches.checker.signature import (
    Axis,
    axis_name,
    Declared,
    Range,
    Signature,
    size_at,
)
from torch_patches.checker.values import counted_from, is_position, resized


#: A size is halved until no tensor outgrows this, or four times the example's.
MAX_ELEMENTS = 2**23

#: The sizes that differ from the example's.
Choice = dict[Axis, int]
Group = tuple[sympy.Symbol, ...]


class DynamicSizes:
    """The symbols of a program's inputs. Derived sizes follow from their roots.

    `declared` has the ranges that the user asked for, which may be wider than the
    program's. `largest` counts the elements of the eager model's largest tensor.
    """

    def __init__(
        self,
        signature: Signature,
        declared: dict[Axis, Declared],
        example: Call,
        names: list[str],
        largest: int,
    ) -> None:
        self._signature, self._declared = signature, declared
        self._example, self._names, self._eager_largest = example, names, largest
        self._formulas = {
            axis: formula
            for axis, formula in signature.formulas().items()
            if formula.free_symbols or axis in declared
        }
        #: The range of each size, by the user's word if there is one.
        self._bounds = {
            axis: declared.get(axis) or signature.ranges.get(formula, (2, math.inf))
            for axis, formula in self._formulas.items()
        }
        self._start = self._solve()
        self._groups = self._group()
        self._tie_masks()

    def choices(self, max_size: int | None) -> Iterator[list[Choice]]:
        """The most telling sizes first, each with smaller ones to fall back on."""
        options = {group: self._options(group, max_size) for group in self._groups}
        turns = [
            [
                [self._choice({group: n}) for n in sizes]
                for group, sizes in zip(options, turn)
            ]
            for turn in zip(*options.values())
        ]
        # Each group moves alone. To one more, and to its lower end, all move together.
        for index, turn in enumerate(turns[:2]):
            together = {group: sizes[index][0] for group, sizes in options.items()}
            turn.append([self._choice(together)])
        seen: list[Choice] = [{}]
        for choices in itertools.chain(self._excluded(max_size), *turns):
            choices = [choice for choice in choices if self._is_in_range(choice)]
            if choices and choices[0] not in seen:
                seen.append(choices[0])
                yield choices

    def is_promised(self, choice: Choice) -> bool:
        """Else a program may turn these sizes down, though it must not be wrong."""
        return all(
            size >= self._bounds[axis][0]
            and (size or not (axis[1] is None or self._is_hint(axis)))
            for axis, size in choice.items()
        )

    def shortest(self, axis: Axis) -> Choice:
        """The sizes with `axis` at the lower end of its range."""
        symbols = self._formulas.get(axis, sympy.S.One).free_symbols
        groups = [group for group in self._groups if symbols & set(group)]
        return self._choice({group: max(self._lowest(group), 1) for group in groups})

    def is_dynamic(self, axis: Axis) -> bool:
        return axis in self._formulas

    def fixed_ones(self) -> list[str]:
        """The sizes that are declared dynamic, and that the program has as 0 or 1."""
        axes = (axis for axis, formula in self._formulas.items() if formula in (0, 1))
        return [axis_name(self._names, axis) for axis in axes]

    def call(self, choice: Choice) -> Call:
        leaves = list(self._example.leaves)
        for leaf in {leaf for leaf, _ in choice}:
            if (leaf, None) in choice:
                leaves[leaf] = choice[leaf, None]
            else:
                shape = enumerate(leaves[leaf].shape)
                sizes = [choice.get((leaf, dim), size) for dim, size in shape]
                leaves[leaf] = resized(leaves[leaf], sizes)
        for leaf, positions in enumerate(self._example.leaves):
            if torch.is_tensor(positions) and is_position(self._names[leaf], positions):
                first = self._first_position(leaf, choice)
                leaves[leaf] = counted_from(first, leaves[leaf])
        return Call(leaves, self._example.spec)

    def label(self, choice: Choice) -> str:
        moved: dict[Any, str] = {}
        for axis, size in choice.items():
            text = f"{axis_name(self._names, axis)}={size}"
            moved.setdefault((self._root(axis), size), text)
        return ", ".join(moved.values())

    def tried(self, calls: list[Call]) -> dict[str, list[int]]:
        calls = [call for call in calls if call.spec == self._example.spec]
        found: dict[Any, tuple[str, list[int]]] = {}
        for axis in self._formulas:
            leaf, dim = axis
            sizes = {
                size_at(call, axis)
                for call in calls
                if rank(call.leaves[leaf]) == rank(self._example.leaves[leaf])
            }
            key = self._root(axis), *sorted(sizes)
            found.setdefault(key, (axis_name(self._names, axis), sorted(sizes)))
        return dict(found.values())

    def _root(self, axis: Axis) -> Any:
        """The same for sizes that always move together."""
        formula = self._formulas[axis]
        return next((g for g in self._groups if formula in g), formula)

    def _first_position(self, leaf: int, choice: Choice) -> Any:
        """Positions that start where a cache ends go on doing so."""
        old = self._example.leaves[leaf]
        first = old[..., :1] if old.ndim else old
        for axis, size in choice.items():
            is_cache = axis[1] and rank(self._example.leaves[axis[0]]) > 2
            if is_cache and (first == size_at(self._example, axis)).all():
                return size
        rows = [choice.get((leaf, dim), n) for dim, n in enumerate(first.shape[:-1])]
        return resized(first, [*rows, 1]) if old.ndim else first

    def _choice(self, move: dict[Group, int]) -> Choice:
        values = self._start | {s: size for group, size in move.items() for s in group}
        sizes = {axis: int(f.subs(values)) for axis, f in self._formulas.items()}
        return {a: n for a, n in sizes.items() if 0 <= n != size_at(self._example, a)}

    def _solve(self) -> dict[sympy.Symbol, int]:
        """The value of each symbol in the example."""
        known: dict[sympy.Symbol, int] = {}
        for axis in sorted(self._formulas, key=lambda a: not self._formulas[a].is_Atom):
            size, rest = size_at(self._example, axis), self._formulas[axis].subs(known)
            roots = sympy.solve(rest - size) if len(rest.free_symbols) == 1 else []
            if roots and roots[0].is_Integer:
                known[rest.free_symbols.pop()] = int(roots[0])
            elif rest != size:  # ONNX does not enforce its names
                self._formulas[axis] = sympy.Dummy()
                known[self._formulas[axis]] = size
        return known

    def _group(self) -> list[Group]:
        """Sizes that are equal in the example, in one dimension, stay equal.

        Export need not learn that a mask has as many rows as the tokens.
        """
        dims = {formula: dim for (_, dim), formula in reversed(self._formulas.items())}
        groups: dict[Any, Group] = {}
        for symbol, size in self._start.items():
            key = (size, dims[symbol]) if dims.get(symbol) is not None else symbol
            groups[key] = (*groups.get(key, ()), symbol)
        return list(groups.values())

    def _tie_masks(self) -> None:
        """Nor need it learn that a mask covers a cache and the new tokens."""
        leaves = self._example.leaves
        caches = [a for a in self._formulas if a[1] and rank(leaves[a[0]]) > 2]
        tokens = [
            (leaf, 1)
            for leaf, x in enumerate(leaves)
            if rank(x) > 1 and "mask" not in self._names[leaf]
        ][:1]
        for group, cache, new in itertools.product(self._groups[:], caches, tokens):
            axes = [axis for axis, f in self._formulas.items() if f in group]
            length = size_at(self._example, new)
            if (
                group in self._groups
                and axes
                and all("mask" in self._names[leaf] for leaf, _ in axes)
                and self._start[group[0]] == size_at(self._example, cache) + length
            ):
                total = self._formulas[cache] + self._formulas.get(new, length)
                self._formulas |= dict.fromkeys(axes, total)
                self._groups.remove(group)

    def _is_hint(self, axis: Axis) -> bool:
        return axis in self._declared and self._declared[axis].is_hint

    def _limits(self, axis: Axis) -> Range:
        """A file has 2 where there is no lower end, and does not enforce that."""
        low, high = self._bounds[axis][:2]
        return low if low > 2 or axis in self._declared else 0, high

    def _is_in_range(self, choice: Choice) -> bool:
        limits = map(self._limits, choice)
        return all(low <= n <= high for n, (low, high) in zip(choice.values(), limits))

    def _range(self, group: Group, ranges: Iterable[tuple[Any, Range]]) -> Range:
        """What the `ranges` of these symbols, and of their multiples, leave."""
        low, high = 0.0, math.inf
        for formula, (least, most) in ranges:
            for symbol in formula.free_symbols & set(group):
                step, offset = formula.coeff(symbol), formula.subs(symbol, 0)
                if step.is_Integer and step > 0 and offset.is_Integer:
                    low = max(low, (least - int(offset)) / int(step))
                    high = min(high, (most - int(offset)) / int(step))
        return math.ceil(low), high if high == math.inf else math.floor(high)

    def _taken(self, group: Group) -> Range:
        return self._range(group, self._signature.ranges.items())

    def _asked(self, group: Group) -> Range:
        limits = ((f, self._limits(axis)) for axis, f in self._formulas.items())
        return self._range(group, limits)

    def _lowest(self, group: Group) -> int:
        low = self._taken(group)[0]
        return int(low if low > 2 else self._asked(group)[0])

    def _options(self, group: Group, max_size: int | None) -> list[list[int]]:
        start, low = self._start[group[0]], self._lowest(group)
        end = min(self._taken(group)[1], self._asked(group)[1])
        cap = max(1024, 4 * start) if end == math.inf else max(8192, 32 * start)
        high = int(min(end, max(max_size or cap, start + 1)))
        while high > start + 1 and not self._is_affordable(group, high):
            high = max(high // 2, start + 1)
        # The model may have an end that the program does not know of.
        halves = (high >> n for n in range(1, high.bit_length()))
        highs = [high, *(size for size in halves if size > 2 * start)]
        sizes = [start + 1], [1], highs, [2 * start], [0], [max(start - 1, 1)], [2]
        return [[max(low, min(size, high)) for size in option] for option in sizes]

    def _excluded(self, max_size: int | None) -> Iterator[list[Choice]]:
        """Sizes that the user asked for, and that the program has no room for."""
        for group in self._groups:
            (low, high), (least, most) = self._taken(group), self._asked(group)
            if high < min(most, max_size or math.inf):
                if self._is_affordable(group, int(high) + 1):
                    yield [self._choice({group: int(high) + 1})]
            if low > max(least, 2):
                yield [self._choice({group: int(low) - 1})]
        for axis in filter(self._is_restricted, self._formulas):
            size = size_at(self._example, axis)
            alike = [
                other
                for other in self._formulas
                if other[1] == axis[1] and size_at(self._example, other) == size
            ]
            sizes = (size + 1, 2 * size) if size > 1 else [self._unusual_size(axis)]
            yield [dict.fromkeys(alike, n) for n in sizes]

    def _unusual_size(self, axis: Axis) -> int:
        """A 1 that is broadcast may also be the size that it meets, but no other."""
        taken = {n for x in self._example.leaves for n in getattr(x, "shape", ())}
        size = next(n for n in itertools.count(3, 2) if n not in taken)
        return int(min(size, self._bounds[axis][1]))

    def _is_restricted(self, axis: Axis) -> bool:
        """Whether export fixed a size, made it a multiple, or tied a height to a width."""
        formula = self._formulas[axis]
        if formula.is_number and axis in self._declared:
            return True
        related = [
            other
            for other, f in self._formulas.items()
            if other != axis and f.free_symbols & formula.free_symbols
        ]
        if not all(map(self._is_hint, [axis, *related])):
            return False
        if related:
            is_same = all(self._formulas[other] == formula for other in related)
            return is_same and any(leaf == axis[0] for leaf, _ in related)
        return not formula.is_Symbol

    def _is_affordable(self, group: Group, size: int) -> bool:
        limit = max(MAX_ELEMENTS, 4 * self._largest(group, self._start[group[0]]))
        return self._largest(group, size) <= limit

    def _largest(self, group: Group, size: int) -> int:
        """The elements of the largest tensor whose shape is dynamic."""
        if self._signature.shapes is None:  # Reckon with attention.
            growth = size / max(self._start[group[0]], 1)
            return int(self._eager_largest * growth**2)
        values = self._start | dict.fromkeys(group, size)
        values = {symbol: sympy.Integer(n) for symbol, n in values.items()}
        counts = (
            sympy.Mul(*shape).xreplace(values)
            for shape in self._signature.shapes
            if not all(n.is_number for n in shape)
        )
        return int(max((count for count in counts if count.is_Integer), default=0))
