"""The names by which users choose patches: NAME, TOPIC/NAME, or TOPIC for them all."""

from collections.abc import Iterable, Sequence

from torch_patches.errors import suggestion, UsageError
from torch_patches.stack.patch import Patch


def meanings(patches: Sequence[Patch]) -> dict[str, list[str]]:
    """Each name that a user can give, with the patches that it stands for."""
    table: dict[str, list[str]] = {}
    for patch in patches:
        for name in filter(None, (patch.name, patch.topic)):
            table.setdefault(name, []).append(patch.name)
    return table


def select(
    patches: Sequence[Patch], names: Iterable[str], where: str = ""
) -> list[Patch]:
    """The patches that a user means by these names, in the series' order."""
    table, wanted = meanings(patches), set()
    for name in names:
        topic, _, own = name.partition("/")
        if own in table.get(topic, ()):
            name = own
        if name not in table:
            raise UsageError(
                f"there is no patch or topic named {name!r}{where}.{suggestion(name, table)} "
                "`torch-patches status` lists the names, and CHANGELOG.md the removed ones."
            )
        wanted.update(table[name])
    return [patch for patch in patches if patch.name in wanted]
