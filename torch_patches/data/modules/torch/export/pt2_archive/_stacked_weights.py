"""Serve a compiled package of format 1, which holds stacks of its weights."""

from typing import Any


_PREFIX = "_FOLDED_CONST_precomputed_"


class _StackingLoader:
    """Hides the stacks, and renews them while the caller may write to the weights."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader
        self._is_user_managed = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def get_constant_fqns(self) -> list[str]:
        fqns = self._loader.get_constant_fqns()
        return [fqn for fqn in fqns if not fqn.startswith(_PREFIX)]

    def load_constants(
        self,
        constants_map: Any,
        use_inactive: bool,
        check_full_update: bool,
        user_managed: bool = False,
        *rest: Any,
    ) -> None:
        self._loader.load_constants(
            constants_map, use_inactive, check_full_update, user_managed, *rest
        )
        self._is_user_managed |= user_managed

    def boxed_run(self, inputs: list[Any]) -> list[Any]:
        if self._is_user_managed:
            # An update, even of nothing, has the runtime fold its constants again.
            self._loader.load_constants({}, False, False, True)
        return self._loader.boxed_run(inputs)


def serving_stacks(loader: Any) -> Any:
    has_stacks = any(fqn.startswith(_PREFIX) for fqn in loader.get_constant_fqns())
    return _StackingLoader(loader) if has_stacks else loader
