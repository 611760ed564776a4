"""Run patches' tests without them and with them, and judge what that shows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch_patches.installed import InstalledTorch
from torch_patches.patch import Patch
from torch_patches.plan import make_plan, Outcome, Texts
from torch_patches.proof.runs import Entry, Order, Run, run_files
from torch_patches.settings import Settings


FIXES = "fixes a fault"
NOT_NEEDED = "no longer needed"
BROKEN = "broken here"
NO_FIT = "does not apply"


@dataclass(frozen=True)
class Proof:
    name: str
    verdict: str
    detail: str


def prove(
    patch: Patch, patches: Sequence[Patch], torch: InstalledTorch, quick: bool = False
) -> Proof:
    """Both runs have the patch's requirements and no other patch, as in a fork.

    If ``quick``, the second stops after the test that failed in the first.
    """
    plan = make_plan(patches, torch, Settings(only=(patch.exact_name,)))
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
    tests = [test for outcome in outcomes for test in outcome.patch.tests]
    without = run_files(dict.fromkeys(tests, Order()), torch, files_without)
    orders = {
        test: repeat(without[test])
        for outcome in outcomes
        if not outcome.left_out and not _is_sound(_run_of(outcome.patch, without))
        for test in outcome.patch.tests
    }
    patched = run_files(orders, torch, files_with)
    return [Proof(o.patch.name, *_judge(o, without, patched)) for o in outcomes]


def _run_of(patch: Patch, runs: Mapping[str, Run]) -> Run:
    if not patch.tests:
        return Run(crash="it names no test")
    own = [runs[test] for test in patch.tests]
    crash = next((run.crash for run in own if run.crash), "")
    return Run([entry for run in own for entry in run.entries], crash)


def _is_sound(run: Run) -> bool:
    return bool(run.passed and not run.failures and not run.crash)


def _judge(
    outcome: Outcome, runs_without: Mapping[str, Run], runs_with: Mapping[str, Run]
) -> tuple[str, str]:
    without = _run_of(outcome.patch, runs_without)
    if _is_sound(without):
        return NOT_NEEDED, f"{without.passed} passed without it"
    if outcome.left_out:
        return NO_FIT, outcome.reason
    patched = _run_of(outcome.patch, runs_with)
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
