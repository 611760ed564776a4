"""Constants that were computed from the example's sizes.

Such a value only holds for those sizes. They stay dynamic until the value is
read, and are specialized then.
"""

from __future__ import annotations

from typing import Any, TYPE_CHECKING
from weakref import WeakKeyDictionary

import torch
import torch.utils._pytree as pytree


if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from torch import Tensor, UntypedStorage
    from torch._ops import OpOverload


__all__ = ["SizeConstants", "may_specialize"]


def may_specialize(number: Any) -> bool:
    """Whether a symbolic number has an example, and was not declared dynamic."""
    from torch.fx.experimental.symbolic_shapes import free_symbols

    if not number.node.has_hint():
        return False
    symbols = free_symbols(number)
    for tracked in number.node.shape_env.tracked_fakes or ():
        context = tracked.symbolic_context
        if isinstance(tracked.fake, torch.Tensor):
            pairs = zip(tracked.fake.shape, getattr(context, "constraint_sizes", ()))
        else:
            pairs = zip([tracked.fake], [getattr(context, "constraint", None)])
        for size, constraint in pairs:
            if constraint is not None and not constraint.warn_only:
                if free_symbols(size) & symbols:
                    return False
    return True


def _reveals_values(func: OpOverload) -> bool:
    return (
        func.namespace not in ("aten", "prims")
        or torch.Tag.data_dependent_output in func.tags
        or torch.Tag.dynamic_output_shape in func.tags
    )


class SizeConstants:
    def __init__(self) -> None:
        self._on_read: WeakKeyDictionary[UntypedStorage, set[Callable[[], None]]] = (
            WeakKeyDictionary()
        )

    def add(self, constant: Tensor, on_read: Iterable[Callable[[], None]]) -> None:
        """``on_read`` specializes the sizes that ``constant`` was computed from."""
        if constant.layout == torch.strided:
            self._on_read.setdefault(constant.untyped_storage(), set()).update(on_read)

    def note_fold(
        self, func: OpOverload, values: Sequence[object], out: object
    ) -> None:
        if not self._on_read:
            return
        arguments = [value for value in values if isinstance(value, torch.Tensor)]
        storages = [t.untyped_storage() for t in arguments if t.layout == torch.strided]
        on_read = [f for storage in storages for f in self._on_read.get(storage, ())]
        if not on_read:
            return
        results = pytree.tree_leaves(arguments if out is None else out)
        if _reveals_values(func) or not all(map(torch.is_tensor, results)):
            for specialize in on_read:
                specialize()
        else:
            for result in results:
                self.add(result, on_read)
