"""Run patches' tests without them and with them, and judge what that shows."""

import importlib.util
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from torch_patches.errors import TorchPatchesError, UsageError
from torch_patches.prove.runs import Entry, Order, Run, run_files
from torch_patches.stack.installed import InstalledTorch
from torch_patches.stack.patch import Patch
from torch_patches.stack.plan import make_plan, Outcome, Texts
from torch_patches.stack.settings import Settings


_TEST_LIBRARIES = ("expecttest", "numpy", "pytest")
FIXES = "fixes a fault"
NOT_NEEDED = "no longer needed"
BROKEN = "broken here"
NO_FIT = "does not apply"


@dataclass(frozen=True)
class Proof:
    name: str
    verdict: str
    detail: str
    error: str  # what torch raises in its test without it, if anything


def prove_all(
    chosen: Sequence[Patch],
    patches: Sequence[Patch],
    torch: InstalledTorch,
    jobs: int,
    quick: bool,
    together: bool,
) -> Iterator[Proof]:
    if jobs < 1:
        raise UsageError("--jobs must be 1 or more.")
    if lacking := [n for n in _TEST_LIBRARIES if not importlib.util.find_spec(n)]:
        raise TorchPatchesError(
            f"the patches' tests need more. Run: pip install {' '.join(lacking)}"
        )
    results: Iterable[Proof]
    with ThreadPoolExecutor(jobs) as pool:
        if together:
            # Neighbours in the series cost alike, so they are dealt out like cards.
            shares = [chosen[start::jobs] for start in range(jobs)]
            done = list(pool.map(lambda s: prove_together(s, patches, torch), shares))
            results = [done[i % jobs][i // jobs] for i in range(len(chosen))]
        else:
            results = pool.map(
                lambda patch: prove(patch, patches, torch, quick), chosen
            )
        yield from results


def prove(
    patch: Patch, patches: Sequence[Patch], torch: InstalledTorch, quick: bool = False
) -> Proof:
    """Both runs have the patch's requirements and no other patch, as in a fork.

    If ``quick``, the second stops after the test that failed in the first.
    """
    plan = make_plan(patches, torch, Settings(only=(patch.name,)))
    outcome = next(o for o in plan.outcomes if o.patch is patch)
    others = [o for o in plan.outcomes if o is not outcome]
    files_without = {path: text for o in others for path, text in o.after.items()}
    repeat = _up_to_the_failure if quick else _everything
    return _compare([outcome], torch, files_without, plan.files, repeat)[0]


def prove_together(
    chosen: Sequence[Patch], patches: Sequence[Patch], torch: InstalledTorch
) -> list[Proof]:
    """One run on stock, and one with the whole series of just the tests that failed."""
    plan = make_plan(patches, torch, Settings())
    outcomes = {outcome.patch.name: outcome for outcome in plan.outcomes}
    wanted = [outcomes[patch.name] for patch in chosen]
    return _compare(wanted, torch, {}, plan.files, _just_the_failure)


def _everything(run: Run) -> Order:
    return Order()


def _up_to_the_failure(run: Run) -> Order:
    return _order_for(run.entries) if run.failures else Order()


def _just_the_failure(run: Run) -> Order:
    return _order_for(run.failures) if run.failures else Order()


def _order_for(entries: list[Entry]) -> Order:
    if entries[-1].test == entries[-1].file:  # it failed in the import, say
        return Order(until_a_pass=True)
    return Order(only=[entry.test for entry in entries])


def _compare(
    outcomes: Sequence[Outcome],
    torch: InstalledTorch,
    files_without: Texts,
    files_with: Texts,
    repeat: Callable[[Run], Order],
) -> list[Proof]:
    tests = [outcome.patch.test for outcome in outcomes]
    first_orders = {
        o.patch.test: Order(until_an_error="loud" in o.patch.message.values("Failure"))
        for o in outcomes
    }
    without = run_files(first_orders, torch, files_without)
    orders = {
        test: repeat(without[test])
        for outcome, test in zip(outcomes, tests)
        if not outcome.left_out and not _is_sound(without[test])
    }
    patched = run_files(orders, torch, files_with)
    return [
        Proof(o.patch.name, *_judge(o, without, patched), without[test].first_error)
        for o, test in zip(outcomes, tests)
    ]


def _is_sound(run: Run) -> bool:
    return bool(run.passed and not run.failures and not run.crash)


def _judge(
    outcome: Outcome, runs_without: Mapping[str, Run], runs_with: Mapping[str, Run]
) -> tuple[str, str]:
    without = runs_without[outcome.patch.test]
    if _is_sound(without):
        return NOT_NEEDED, f"{without.passed} passed without it"
    if outcome.left_out:
        return NO_FIT, outcome.reason
    patched = runs_with[outcome.patch.test]
    if patched.crash or patched.failures:
        return BROKEN, f"with it: {patched.crash or patched.failures[0]}"
    if without.crash:
        return BROKEN, f"without it: {without.crash}"
    if not without.failures:
        return NOT_NEEDED, "its tests skip: this torch lacks the feature"
    if not patched.passed:
        return BROKEN, "with it: no test ran"
    if outcome.state == "upstream":  # so its tests failed for want of a requirement
        return NOT_NEEDED, "this torch has it already"
    return FIXES, f"{patched.passed} passed; without it: {without.failures[0]}"
