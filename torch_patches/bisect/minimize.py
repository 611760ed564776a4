"""Search the series for the patches behind an outcome, in few trials."""

from collections.abc import Callable, Sequence

from torch_patches.errors import TorchPatchesError
from torch_patches.stack.patch import Patch
from torch_patches.stack.plan import skip_reasons
from torch_patches.stack.series import with_requirements
from torch_patches.stack.settings import Settings


# Takes names in the series' order, requirements included. None: it cannot tell.
Question = Callable[[list[str]], bool | None]
# Most differences come from one patch.
TRIED_ALONE = 3


class Undecided(TorchPatchesError):
    """The trials that would tell some patches apart gave no answer."""


def whole(patches: Sequence[Patch], names: Sequence[str]) -> list[str]:
    """The names with their requirements, in the series' order."""
    return [patch.name for patch in with_requirements(patches, names)]


def without(patches: Sequence[Patch], names: Sequence[str]) -> list[Patch]:
    """What is left when just these patches are skipped."""
    skipped = skip_reasons(patches, Settings(skip=tuple(names)))
    return [patch for patch in patches if patch.name not in skipped]


def fewest(
    patches: Sequence[Patch], holds: Question, suspects: Sequence[str] = ()
) -> list[str]:
    """Patches that, with their requirements, suffice; each of them is needed.

    ``holds`` must be true of all the patches and false of none. Each patch found
    takes about log2(n) + 1 trials, and far fewer if it is early among ``suspects``.
    """
    found: list[str] = []
    names = [patch.name for patch in patches]
    suspects = [name for name in suspects if name in names]
    candidates = list(dict.fromkeys([*suspects, *names]))
    for name in suspects[:TRIED_ALONE]:
        if holds(whole(patches, [name])):
            return [name]
    count = 2 * TRIED_ALONE
    while count < 2 * len(suspects) and not holds(whole(patches, suspects[:count])):
        count *= 2
    if count < 2 * len(suspects):
        candidates = suspects[:count]
    while candidates:
        last = _last_needed(
            candidates, lambda more: holds(whole(patches, more + found))
        )
        found.insert(0, candidates[last])
        taken = whole(patches, found)
        candidates = [name for name in candidates[:last] if name not in taken]
        if candidates and holds(taken):
            break
    return sorted(found, key=names.index)


def _last_needed(candidates: list[str], holds: Question) -> int:
    """The position that ends the shortest prefix which is enough."""
    too_few, enough = 0, len(candidates)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        for count in sorted(range(too_few + 1, enough), key=lambda n: abs(n - middle)):
            if (answer := holds(candidates[:count])) is not None:
                break
        else:
            names = ", ".join(candidates[too_few:enough])
            raise Undecided(f"No run could tell these patches apart: {names}.")
        too_few, enough = (too_few, count) if answer else (count, enough)
    return enough - 1


def culprits(
    patches: Sequence[Patch], fails: Question, suspects: Sequence[str] = ()
) -> list[list[str]]:
    """Groups of patches that fail together. Skipping the last of each mends it.

    ``fails`` must be true of all the patches and false of none.
    """
    groups = []
    while True:
        groups.append(fewest(patches, fails, suspects))
        patches = without(patches, groups[-1][-1:])
        if not patches or not fails([patch.name for patch in patches]):
            return groups
