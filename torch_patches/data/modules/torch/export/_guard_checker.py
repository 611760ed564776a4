"""The guards of a program as a callable, for a module that has no graph to hold them."""

from typing import Any

import torch.utils._pytree as pytree

from ._input_guards import program_guards
from .exported_program import ExportedProgram


__all__ = ["GuardChecker"]


class GuardChecker:
    """``check`` raises, as ``module()`` does, for flat inputs that break a guard."""

    def __init__(self, guards: list[str], paths: list[pytree.KeyPath]) -> None:
        from ._unlift import _convert_guards_code_to_fn

        self._arguments = guards, paths
        self.check = _convert_guards_code_to_fn(guards, paths).forward

    @classmethod
    def of(cls, ep: ExportedProgram) -> "GuardChecker | None":
        guards, paths = program_guards(ep)
        return cls(guards, paths) if guards else None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments
