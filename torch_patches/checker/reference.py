"""The eager model's answers, and how much rounding or chance can move them."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch_patches.checker.calls import laid_out_like, Trial
from torch_patches.checker.compare import coarsest_float, gap
from torch_patches.checker.observe import (
    Caller,
    change_parameters,
    frozen,
    observe,
    Run,
    state_of,
)
from torch_patches.checker.snapshot import has_memory, Snapshot
from torch_patches.checker.source import current_stack, Watch
from torch_patches.checker.values import can_vary, HUGE


#: A call's number, and a path in its values. The state counts as the last call's.
Place = tuple[int, str]

_COMPARISONS = ("gt", "ge", "lt", "le", "__gt__", "__ge__", "__lt__", "__le__")


class Reference:
    """Runs the model from the state that it had when `start` was taken."""

    def __init__(self, model: torch.nn.Module, start: Snapshot) -> None:
        self.model, self.start = model, start
        #: What the model's operators have been seen to take and give.
        self._dtypes: set[torch.dtype] = set()
        self.largest_tensor = 0
        #: False if the model has state or randomness that cannot be reset.
        self.repeatable = True
        self._noise: dict[str, dict[Place, float]] = {}
        self._chance: dict[str, dict[Place, float]] = {}

    @property
    def precision(self) -> torch.dtype:
        """The coarsest float type that the model computes in."""
        return coarsest_float(self._dtypes)

    def run(self, trial: Trial, seed: int = 0, by: Caller | None = None) -> Run:
        self.start.restore()
        return self.run_as_it_is(trial, seed, by)

    def explore(self, trial: Trial) -> Run:
        """Run the trial, and learn the model's precision and how its data steers it."""
        decisions = set()

        def run_operator(func: Any, args: Any, kwargs: Any) -> Any:
            result = func(*args, **kwargs)
            for value in (*args, result):
                if isinstance(value, torch.Tensor):
                    self._dtypes.add(value.dtype)
            if isinstance(result, torch.Tensor):
                self.largest_tensor = max(self.largest_tensor, result.numel())
            outcome = _outcome(getattr(func, "__name__", ""), args, result)
            if outcome is not None and (stack := current_stack()):
                decisions.add((stack[0], outcome))
            return result

        def call(index: int, args: Any, kwargs: Any) -> Any:
            with Watch(run_operator):
                return self.model(*args, **kwargs)

        run = self.run(trial, by=call)
        run.decisions = decisions
        return run

    def run_as_it_is(
        self, trial: Trial, seed: int = 0, by: Caller | None = None
    ) -> Run:
        with _without_fast_path():
            run = observe(self.model, trial, seed, by)
        if len(trial.calls) > 1 and run.error is None:
            run.state = frozen(self._saved_state())
        return run

    def noise(self, trial: Trial, expected: Run) -> dict[Place, float]:
        """How far each value moves when inputs and weights move by a rounding error.

        That is large near ties, thresholds and cancellation, where a right
        program may differ as well. Each nudge is tried in both directions.
        """
        if trial.label not in self._noise:
            nudges = (1, 1), (1, -1), (2, 1), (2, -1)
            runs = (self._run_nudged(trial, *nudge) for nudge in nudges)
            self._noise[trial.label] = _largest_moves(runs, expected)
        return self._noise[trial.label]

    def chance(self, trial: Trial, expected: Run) -> dict[Place, float]:
        """How far each value moves with the seed."""
        if trial.label not in self._chance:
            runs = (self.run(trial, seed) for seed in range(100, 900, 100))
            self._chance[trial.label] = _largest_moves(runs, expected)
        return self._chance[trial.label]

    def _run_nudged(self, trial: Trial, seed: int, sign: int) -> Run:
        generator = torch.Generator().manual_seed(seed)
        nudge = functools.partial(_nudged, self.precision, generator, sign)
        self.start.restore()
        change_parameters(self.model, nudge)
        calls = [call.map(nudge) for call in trial.calls]
        return self.run_as_it_is(dataclasses.replace(trial, calls=calls))

    def _saved_state(self) -> dict[str, torch.Tensor]:
        """What a checkpoint would hold, less the parameters that stay the same."""
        caches = {
            ".".join(filter(None, ("self", path, name)))
            for path, module in self.model.named_modules(remove_duplicate=False)
            for name in module._non_persistent_buffers_set
        }
        written = {id(tensor) for tensor in self.start.written().values()}
        return {
            name: tensor
            for name, tensor in state_of(self.model).items()
            if name not in caches
            and (id(tensor) in written or not isinstance(tensor, torch.nn.Parameter))
        }


def places(run: Run) -> dict[Place, Any]:
    values = {
        (index, path): value
        for index, call in enumerate(run.calls)
        for path, value in (call.outputs | call.inputs).items()
    }
    return values | {(len(run.calls) - 1, name): x for name, x in run.state.items()}


def _outcome(name: str, args: Any, result: Any) -> Any:
    if name == "__bool__":
        return result
    if name == "cond":
        return bool(args[0])
    if name in ("item", "__float__", "__int__") and isinstance(result, int | float):
        # Python may compare the number with anything, so its magnitude has to do.
        return result > 0, math.frexp(result)[1] // 3
    if name in _COMPARISONS and isinstance(result, torch.Tensor) and has_memory(result):
        if args[0].is_floating_point():
            return bool(result.any()), bool(result.all())
    return None


def _largest_moves(runs: Iterable[Run], expected: Run) -> dict[Place, float]:
    moves: dict[Place, float] = {}
    for values in map(places, runs):
        for place, value in places(expected).items():
            if place in values and (found := gap(values[place], value, None)):
                moves[place] = max(found.norm, moves.get(place, 0))
    return moves


def _nudged(
    precision: torch.dtype, generator: torch.Generator, sign: int, tensor: torch.Tensor
) -> torch.Tensor:
    if not (can_vary(tensor) and tensor.is_floating_point()):
        return tensor
    values = tensor.detach().to(torch.promote_types(precision, torch.float32))
    ordinary = values.abs() < HUGE
    # Whole numbers are exact, and a mask must stay one.
    if ((values == values.round()) | ~ordinary).all():
        return tensor
    eps = max(torch.finfo(precision).eps, torch.finfo(tensor.dtype).eps)
    step = sign * (eps if eps > 1e-4 else 16 * eps)
    signs = (
        torch.randint(2, tensor.shape, generator=generator, dtype=torch.int8) * 2 - 1
    )
    nudged = values + values * signs.to(tensor.device) * step
    return laid_out_like(tensor, torch.where(ordinary, nudged, values))


@contextlib.contextmanager
def _without_fast_path() -> Iterator[None]:
    """nn.TransformerEncoder's fast path, which export never takes, zeroes the padding."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)
