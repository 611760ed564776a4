"""Run a patch's tests without it and with it, and judge what that shows."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch_patches.installed import InstalledTorch
from torch_patches.patch import Patch
from torch_patches.plan import make_plan
from torch_patches.proof.runs import run_tests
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
    without = run_tests(patch.tests, torch, files_without, stop_at_failure=True)
    if without.passed and not without.failures and not without.crash:
        return Proof(patch.name, NOT_NEEDED, f"{without.passed} passed without it")
    if outcome.left_out:
        return Proof(patch.name, NO_FIT, outcome.reason)
    first = without.reached if quick and without.failures else None
    patched = run_tests(patch.tests, torch, plan.files, False, first)
    if first is not None and not patched.passed:  # it failed in the import, say
        patched = run_tests(patch.tests, torch, plan.files, False)
    if patched.crash or patched.failures:
        return Proof(
            patch.name, BROKEN, f"with it: {patched.crash or patched.failures[0]}"
        )
    if not without.failures and not without.crash:
        return Proof(
            patch.name, NOT_NEEDED, "its tests skip: this torch lacks the feature"
        )
    if without.crash or not patched.passed:
        return Proof(
            patch.name,
            BROKEN,
            f"without it: {without.crash}" if without.crash else "with it: no test ran",
        )
    return Proof(
        patch.name, FIXES, f"{patched.passed} passed; without it: {without.failures[0]}"
    )
