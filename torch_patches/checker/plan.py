"""Decides which trials to run, and keeps those that the eager model accepts."""

import itertools
import operator
import re
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch_patches.checker.calls import Call, laid_out_like, rank, Trial
from torch_patches.checker.compare import gap, HALF
from torch_patches.checker.observe import Run, seed_all
from torch_patches.checker.reference import Reference
from torch_patches.checker.report import first_line, listed
from torch_patches.checker.signature import size_at
from torch_patches.checker.sizes import Choice, DynamicSizes
from torch_patches.checker.values import (
    can_vary,
    counted_from,
    counts_from_zero,
    extremes,
    is_position,
    varied,
    widened,
)
from torch_patches.errors import UsageError


_DRAWS = 3
#: These extremes are always tried, and the next if the program has a threshold.
_USUAL_EXTREMES = ("large", "small")
_PAST_THRESHOLDS = ("huge", "tiny", "negative")
_THRESHOLDS = re.compile(r"cond|aten\.([gl][te]|isinf|isfinite|clamp\w*)\..*")
#: How many more are kept, of those that steer the eager model otherwise.
_MAX_EXTREMES = 6


class Plan:
    """Trials, each with what the eager model does on it."""

    def __init__(self, reference: Reference, example: Trial, expected: Run) -> None:
        self.trials = [(example, expected)]
        self.dropped: dict[str, str] = {}
        self._reference, self._example = reference, example.calls[0]
        self._names = self._example.names(reference.model)
        self._first = expected.calls[0].outputs
        self._decisions = set(expected.decisions)

    def add_given(self, calls: Iterable[Call]) -> None:
        for index, call in enumerate(calls):
            self._add([Trial(f"inputs[{index}]", [call], given=True)])

    def require_numbers(self) -> None:
        """NaN equals NaN, so any program would pass."""
        outputs = [
            value
            for _, run in self.trials
            for call in run.calls
            for value in call.outputs.values()
            if torch.is_tensor(value) and value.numel()
        ]
        if outputs and all((value != value).all() for value in outputs):
            raise UsageError(
                "The eager model returns only NaN, so there is nothing to compare with."
            )

    def add_generated(
        self, sizes: DynamicSizes, max_size: int | None, max_inputs: int, program: Any
    ) -> None:
        values = (self._other_values(draw) for draw in range(_DRAWS))
        others = (
            self._other_sizes(sizes, choices, draw)
            for draw, choices in enumerate(sizes.choices(max_size), _DRAWS)
        )
        enough = len(self.trials) + max_inputs
        for attempts in itertools.chain(*itertools.zip_longest(values, others)):
            if attempts and len(self.trials) < enough:
                self._add(attempts)
        self._add_extremes(program is not None and _has_thresholds(program))
        self._add_reordered()
        self._add_decoding(sizes)

    def add_stale_tokens(self, weights: dict[str, torch.Tensor]) -> None:
        """Drawn tokens would hardly meet the few rows in which a table differs."""
        rows = []
        for path, module in self._reference.model.named_modules():
            table = weights.get(f"{path}.weight".lstrip("."))
            if isinstance(module, torch.nn.Embedding) and table is not None:
                if table.shape == module.weight.shape:
                    rows += (table != module.weight).any(1).nonzero()[-1:, 0].tolist()
        tokens = [
            (leaf, ids)
            for leaf, ids in enumerate(self._example.leaves)
            if can_vary(ids) and ids.dtype in (torch.int32, torch.int64)
            if "mask" not in self._names[leaf]
        ]
        for row, (leaf, ids) in itertools.product(rows[:4], tokens):
            call = _changed(self._example, {leaf: ids * 0 + row})
            self._add(
                [Trial(f"{self._names[leaf]} of all {row}", [call], doubtful=True)]
            )

    def add_reweighted(self) -> None:
        if next(self._reference.model.parameters(), None) is not None:
            label = "the example, with other weights loaded"
            self._add([Trial(label, [self._example], reweighted=True)])

    def remarks(self) -> list[str]:
        """What went untested."""
        lines = self._one_way_branches()
        branches = [f"No input took the other side of the branch at {listed(lines)}."]
        return branches * bool(lines) + [
            f"{label} was dropped, as the eager model rejects it: {error}"
            for label, error in self.dropped.items()
            if label.startswith("inputs[")
        ]

    def _one_way_branches(self) -> list[str]:
        return sorted(
            str(line)
            for line, way in self._decisions
            if isinstance(way, bool) and (line, not way) not in self._decisions
            if not line.code().startswith("assert ")
        )

    def add_rows(self) -> None:
        """Calls that follow one another, for state and for what a first call caches."""
        others = [
            trial
            for trial, _ in self.trials[1:]
            if not (trial.reweighted or trial.optional or trial.doubtful)
            and len(trial.calls) == 1
        ]
        shapes = _shapes(self._example)
        alike = [t.calls[0] for t in others if _shapes(t.calls[0]) == shapes]
        calls = [self._example] * 2 + [*alike, self._example, self._example][:2]
        self._add(Trial(f"{count} in a row", calls[:count]) for count in (4, 3, 2))
        # The trial in which the most sizes differ, since any of them may be cached.
        resized = [t for t in others if _shapes(t.calls[0]) != shapes]
        resized.sort(key=lambda t: sum(map(operator.eq, _shapes(t.calls[0]), shapes)))
        for trial in resized[:1]:
            calls = [self._example, *trial.calls]
            self._add(
                [Trial(f"{trial.label} after the example", calls, ends=trial.label)]
            )

    def _add(self, attempts: Iterable[Trial], only_if_new: bool = False) -> None:
        """Keep the first attempt that is a valid input."""
        rejected: dict[str, str] = {}
        for trial in attempts:
            run = self._reference.explore(trial)
            if run.error is not None:
                rejected = rejected or {trial.label: first_line(run.error)}
            elif self._left_domain(trial, run):
                rejected = rejected or {trial.label: "the eager model returns NaN"}
            else:
                if not (only_if_new and run.decisions <= self._decisions):
                    self._decisions |= run.decisions
                    self.trials.append((trial, run))
                return
        if not only_if_new:
            self.dropped |= rejected

    def _other_values(self, draw: int) -> Iterator[Trial]:
        for call in self._variants(self._example, draw):
            yield Trial(f"other values (draw {draw + 1})", [call])

    def _other_sizes(
        self, sizes: DynamicSizes, choices: list[Choice], draw: int
    ) -> Iterator[Trial]:
        for choice in choices:
            label, optional = sizes.label(choice), not sizes.is_promised(choice)
            # After one rejection, the eager model may take a variant only by luck.
            for attempt, call in enumerate(self._variants(sizes.call(choice), draw)):
                yield Trial(label, [call], optional=optional, doubtful=attempt > 0)

    def _add_extremes(self, has_thresholds: bool) -> None:
        """Look for the other side of each branch on data."""
        by_leaf = {
            leaf: extremes(self._names[leaf], value)
            for leaf, value in enumerate(self._example.leaves)
            if can_vary(value)
        }
        words = dict.fromkeys(word for values in by_leaf.values() for word in values)

        def trial(word: str, leaves: Iterable[int], where: str = "") -> list[Trial]:
            change = {i: by_leaf[i][word] for i in leaves if word in by_leaf[i]}
            call = _changed(self._example, change)
            return [Trial(f"{word} values{where}", [call])] if change else []

        # Half precision would overflow.
        if self._reference.precision not in HALF:
            for word in _USUAL_EXTREMES + _PAST_THRESHOLDS * has_thresholds:
                self._add(trial(word, by_leaf))
        attempts = [trial(word, by_leaf) for word in words]
        floats = [leaf for leaf, values in by_leaf.items() if "large" in values]
        if 1 < len(floats) < 4:
            attempts += [
                trial(word, [leaf], f" in {self._names[leaf]}")
                for word in ("large positive", "large negative", "zero")
                for leaf in floats
            ]
        enough = len(self.trials) + _MAX_EXTREMES
        for attempt in attempts:
            is_open = self._one_way_branches() or not all(
                isinstance(way, bool) for _, way in self._decisions
            )
            if is_open and len(self.trials) < enough:
                self._add(attempt, only_if_new=True)

    def _add_decoding(self, sizes: DynamicSizes) -> None:
        """The example as a prefill, and then steps whose positions follow it."""
        leaves = self._example.leaves
        positions = [
            leaf
            for leaf, value in enumerate(leaves)
            if is_position(self._names[leaf], value)
            and (torch.is_tensor(value) or sizes.is_dynamic((leaf, None)))
        ] or [leaf for leaf, value in enumerate(leaves) if counts_from_zero(value)]
        # Positions tell how many tokens there are, unless they give just the first.
        lengths = [(i, rank(leaves[i]) - 1) for i in positions if rank(leaves[i]) > 0]
        tokens = [(i, min(rank(x) - 1, 1)) for i, x in enumerate(leaves) if rank(x) > 0]
        if not (positions and tokens):
            return
        axis = (lengths or tokens)[0]
        choice = sizes.shortest(axis)
        step, optional = sizes.call(choice), not sizes.is_promised(choice)

        def after_example(*steps: Call) -> Trial:
            calls, done = [self._example], size_at(self._example, axis)
            for call in steps:
                at = {i: _shifted(call.leaves[i], leaves[i], done) for i in positions}
                calls.append(_changed(call, at))
                done += size_at(call, axis)
            return Trial("decoding after the example", calls, optional=optional)

        # Other tokens may be out of range, and a cache may have room for one step.
        fresh = [next(self._variants(step, draw)) for draw in range(2)]
        self._add(after_example(*steps) for steps in (fresh, [step, step], [step]))

    def _left_domain(self, trial: Trial, run: Run) -> bool:
        return not trial.given and any(
            _has_nan(value) and not _has_nan(self._first.get(path))
            for call in run.calls
            for path, value in call.outputs.items()
        )

    def _variants(self, call: Call, draw: int) -> Iterator[Call]:
        """Ever more cautious changes to `call`."""
        seed_all(1000 + draw)  # unlike the seeds that examples are made with
        tensors = [
            i
            for i, leaf in enumerate(call.leaves)
            # At other sizes, positions have been set to fit them.
            if can_vary(leaf)
            and (call is self._example or not is_position(self._names[i], leaf))
        ]
        floats = [i for i in tensors if call.leaves[i].is_floating_point()]
        fresh = {i: varied(self._names[i], call.leaves[i], draw) for i in tensors}
        scaled = {
            i: laid_out_like(
                call.leaves[i], widened(call.leaves[i]) * 0.9 ** (draw + 1)
            )
            for i in floats
        }
        changes = [fresh, {i: fresh[i] for i in floats if floats != tensors}, scaled]
        for change in filter(None, changes):
            yield _changed(call, change)
        if call is not self._example:
            yield call
            if floats != tensors:
                # Indices into a dimension that has shrunk.
                yield call.map(_zero_if_index)

    def _add_reordered(self) -> None:
        arguments = pytree.tree_unflatten(self._example.leaves, self._example.spec)
        call = Call.of(*_reversed_dicts(arguments))
        if call.spec == self._example.spec:
            return
        trial = Trial("the example, with its keys in reverse", [call], optional=True)
        run = self._reference.run(trial)
        # To a model that iterates over a dict, this is no input of the same kind.
        if run.error is None and not any(
            gap(run.calls[0].outputs.get(path), value, None)
            for path, value in self._first.items()
        ):
            self.trials.append((trial, run))


def _has_thresholds(program: torch.export.ExportedProgram) -> bool:
    """Comparisons of integers are about sizes and positions."""
    for node in program.graph.nodes:
        if _THRESHOLDS.fullmatch(str(node.target)) and node.all_input_nodes:
            value = node.all_input_nodes[0].meta.get("val")
            is_float = torch.is_tensor(value) and value.is_floating_point()
            if is_float or str(node.target) == "cond":
                return True
    return False


def _changed(call: Call, change: dict[int, Any]) -> Call:
    return Call([change.get(i, leaf) for i, leaf in enumerate(call.leaves)], call.spec)


def _shifted(positions: Any, in_example: Any, by: int) -> Any:
    if not isinstance(positions, torch.Tensor):
        return in_example + by
    return counted_from(
        (positions[..., :1] if positions.ndim else in_example) + by, positions
    )


def _has_nan(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and bool((value != value).any())


def _shapes(call: Call) -> list[Any]:
    return [n for leaf in call.leaves for n in getattr(leaf, "shape", [leaf])]


def _zero_if_index(tensor: torch.Tensor) -> torch.Tensor:
    is_index = tensor.dtype in (torch.int32, torch.int64)
    return torch.zeros_like(tensor) if is_index else tensor


def _reversed_dicts(value: Any) -> Any:
    if type(value) is dict:
        return {key: _reversed_dicts(value[key]) for key in reversed(value)}
    if type(value) in (list, tuple):
        return type(value)(map(_reversed_dicts, value))
    return value
