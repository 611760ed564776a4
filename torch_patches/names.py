"""The names by which users choose patches.

A name stands for the patch that has it, if there is one, and for each patch that is
``Part-Of`` it. ``NAME.patch`` stands for that one patch.
"""

from collections.abc import Iterable, Sequence

from torch_patches.errors import suggestion, UsageError
from torch_patches.patch import Patch


def meanings(patches: Sequence[Patch]) -> dict[str, list[str]]:
    """Each name that a user can give, with the patches that it stands for."""
    table: dict[str, list[str]] = {}
    for patch in patches:
        for name in (patch.name, patch.exact_name, *patch.part_of):
            table.setdefault(name, []).append(patch.name)
    return table


def select(
    patches: Sequence[Patch], names: Iterable[str], where: str = ""
) -> list[Patch]:
    """The patches that a user means by these names, in the series' order."""
    table, wanted = meanings(patches), set()
    for name in names:
        if name not in table:
            plain = [known for known in table if "." not in known]
            raise UsageError(
                f"there is no patch named {name!r}{where}.{suggestion(name, plain)}"
            )
        wanted.update(table[name])
    return [patch for patch in patches if patch.name in wanted]


def spell(patches: Sequence[Patch], names: Iterable[str]) -> list[str]:
    """What a user must write to get these patches, and none of their parts besides."""
    given, table = list(names), meanings(patches)
    exact = {p.name: p.exact_name for p in patches if set(table[p.name]) - set(given)}
    return [exact.get(name, name) for name in given]
