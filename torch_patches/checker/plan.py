"""Decides which trials to run, and keeps those that the eager model accepts."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch_patches.checker.calls import Call, laid_out_like, Trial
from torch_patches.checker.compare import gap
from torch_patches.checker.observe import Run, seed_all
from torch_patches.checker.reference import Reference
from torch_patches.checker.report import first_line
from torch_patches.checker.sizes import DynamicSizes
from torch_patches.checker.values import can_vary, varied


_DRAWS = 3


class Plan:
    """Trials, each with what the eager model does on it."""

    def __init__(self, reference: Reference, example: Trial, expected: Run) -> None:
        self.trials = [(example, expected)]
        self.dropped: dict[str, str] = {}
        self._reference, self._example = reference, example.calls[0]
        self._first = expected.calls[0].outputs

    def add_given(self, calls: Iterable[Call]) -> None:
        for index, call in enumerate(calls):
            self._add([Trial(f"inputs[{index}]", [call], given=True)])

    def add_generated(
        self, program: torch.export.ExportedProgram, max_size: int, max_inputs: int
    ) -> None:
        names = self._example.names(self._reference.model)
        sizes = DynamicSizes(program, self._example, names)
        values = [
            (f"other values (draw {draw + 1})", draw, None) for draw in range(_DRAWS)
        ]
        others = [
            (sizes.label(choice), draw, choice)
            for draw, choice in enumerate(sizes.choices(max_size), _DRAWS)
        ]
        mixed = filter(None, itertools.chain(*itertools.zip_longest(values, others)))
        for label, draw, choice in itertools.islice(mixed, max_inputs):
            call = sizes.call(choice) if choice else self._example
            # After one rejection, the eager model may take a variant only by luck.
            self._add(
                Trial(label, [variant], optional=bool(choice and attempt))
                for attempt, variant in enumerate(self._variants(call, names, draw))
            )
        if max_inputs:
            self._add_reordered()
            if next(self._reference.model.parameters(), None) is not None:
                label = "the example, with other weights loaded"
                self._add([Trial(label, [self._example], reweighted=True)])

    def add_rows(self) -> None:
        """Calls that follow one another, for state and for what a first call caches."""
        others = [
            trial
            for trial, _ in self.trials[1:]
            if not (trial.reweighted or trial.optional)
        ]
        shapes = _shapes(self._example)
        alike = [t.calls[0] for t in others if _shapes(t.calls[0]) == shapes]
        calls = [self._example] * 2 + [*alike, self._example, self._example][:2]
        self._add(Trial(f"{count} in a row", calls[:count]) for count in (4, 3, 2))
        for trial in [t for t in others if _shapes(t.calls[0]) != shapes][:1]:
            calls = [self._example, *trial.calls]
            self._add(
                [Trial(f"{trial.label} after the example", calls, ends=trial.label)]
            )

    def _add(self, attempts: Iterable[Trial]) -> None:
        """Keep the first attempt that is a valid input."""
        rejected = {}
        for trial in attempts:
            run = self._reference.run(trial)
            if run.error is not None:
                rejected = {trial.label: first_line(run.error)}
            elif self._left_domain(trial, run):
                rejected = {trial.label: "the eager model returns NaN"}
            else:
                self.trials.append((trial, run))
                return
        self.dropped |= rejected

    def _left_domain(self, trial: Trial, run: Run) -> bool:
        return not trial.given and any(
            _has_nan(value) and not _has_nan(self._first.get(path))
            for call in run.calls
            for path, value in call.outputs.items()
        )

    def _variants(self, call: Call, names: list[str], draw: int) -> Iterator[Call]:
        """Ever more cautious changes to `call`."""
        seed_all(1000 + draw)  # unlike the seeds that examples are made with
        tensors = [i for i, leaf in enumerate(call.leaves) if can_vary(leaf)]
        floats = [i for i in tensors if call.leaves[i].is_floating_point()]
        fresh = {i: varied(names[i], call.leaves[i], draw) for i in tensors}
        scaled = {
            i: laid_out_like(
                call.leaves[i], call.leaves[i].detach() * 0.9 ** (draw + 1)
            )
            for i in floats
        }
        changes = [fresh, {i: fresh[i] for i in floats if floats != tensors}, scaled]
        for change in filter(None, changes):
            leaves = [change.get(i, leaf) for i, leaf in enumerate(call.leaves)]
            yield Call(leaves, call.spec)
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


def _has_nan(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and bool((value != value).any())


def _shapes(call: Call) -> list[Any]:
    return [getattr(leaf, "shape", leaf) for leaf in call.leaves]


def _zero_if_index(tensor: torch.Tensor) -> torch.Tensor:
    is_index = tensor.dtype in (torch.int32, torch.int64)
    return torch.zeros_like(tensor) if is_index else tensor


def _reversed_dicts(value: Any) -> Any:
    if type(value) is dict:
        return {key: _reversed_dicts(value[key]) for key in reversed(value)}
    if type(value) in (list, tuple):
        return type(value)(map(_reversed_dicts, value))
    return value
