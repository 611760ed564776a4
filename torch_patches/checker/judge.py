"""Gives a step its verdict."""

import re

from torch_patches.checker.calls import Trial
from torch_patches.checker.compare import gap
from torch_patches.checker.observe import frozen, observe, Run, state_of
from torch_patches.checker.reference import places, Reference
from torch_patches.checker.report import Cell, first_line
from torch_patches.checker.steps import Fresh


# Guards raise no exception type of their own.
_GUARD = re.compile(
    "Guard failed|Expected input at|Runtime assertion failed|Invalid value range for"
)
# How many times the effect of a nudge an error may be, and still count as rounding.
_NOISE_MARGIN = 4
# The same for another seed, whose effect varies far more.
_CHANCE_MARGIN = 10


def judge(
    fresh: Fresh,
    trials: list[tuple[Trial, Run]],
    reference: Reference,
    out_of_range: set[str],
    same_draws: bool,
) -> Cell:
    """A wrong result outweighs an error.

    `out_of_range` has the trials that ``module()`` turned down. `same_draws` says
    whether the step promises the eager model's random numbers for a seed.
    """
    cell = Cell("right")
    for trial, expected in trials:
        function = fresh()
        run = observe(function, trial)
        if run.error is None:
            state = state_of(function)
            run.state = frozen({n: state[n] for n in expected.state if n in state})
        if fault := first_fault(trial, run, expected, reference, same_draws):
            cell.verdict, cell.detail = "WRONG", fault
            break
        cell.compared += len(run.calls)
        if run.error is None:
            continue
        error = first_line(run.error)
        is_guard = _GUARD.search(error) or trial.is_among(out_of_range)
        if trial.optional:
            continue
        if is_guard and not trial.given:
            if not trial.is_among(cell.declined):
                cell.declined[trial.label] = error
        elif cell.verdict == "right":
            cell.verdict = "refused"
            cell.detail = f"{trial.where(len(run.calls))}: {error}"
    if cell.verdict == "right" and cell.declined:
        cell.verdict, cell.detail = "narrow", cell.explain()
    return cell


def first_fault(
    trial: Trial, run: Run, expected: Run, reference: Reference, same_draws: bool = True
) -> str | None:
    for index, (seen, wanted) in enumerate(zip(run.calls, expected.calls)):
        where = trial.where(index)
        if missing := [path for path in wanted.outputs if path not in seen.outputs]:
            return f"{where}: {missing[0]} is missing"
        if extra := [path for path in seen.outputs if path not in wanted.outputs]:
            return f"{where}: there is an {extra[0]}, which eager does not give"
    values = places(run)
    for place, value in places(expected).items():
        if place not in values:
            continue
        found = gap(values[place], value, reference.precision)
        if found is None:
            continue
        if reference.repeatable:
            if expected.draws and run.draws and not same_draws:
                chance = reference.chance(trial, expected).get(place, 0)
                if found.norm <= _CHANCE_MARGIN * chance:
                    continue
            noise = reference.noise(trial, expected).get(place, 0)
            if found.norm <= _NOISE_MARGIN * noise:
                continue
        index, path = place
        after = "" if path.startswith("output") else "afterwards, "
        return f"{trial.where(index)}: {after}{path} {found.text}"
    for index, (seen, wanted) in enumerate(zip(run.calls, expected.calls)):
        where = trial.where(index)
        if shared := sorted(seen.aliases - wanted.aliases):
            return f"{where}: {shared[0]} shares memory with an input, unlike eager's"
        if lost := sorted(seen.overwritten - wanted.overwritten):
            return f"{where}: {lost[0]} is overwritten by a later call, unlike eager's"
    return None
