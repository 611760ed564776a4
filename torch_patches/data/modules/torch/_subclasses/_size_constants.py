"""Constants that were computed from the example's sizes.

Such a value only holds for those sizes. They stay dynamic until the value is
read, and are specialized then.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch._ops import OpOverload
from torch._subclasses._known_values import ConstantOrigins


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


def _reveals_values(func: OpOverload, out: object) -> bool:
    return (
        func.namespace not in ("aten", "prims")
        or torch.Tag.data_dependent_output in func.tags
        or torch.Tag.dynamic_output_shape in func.tags
        or not (out is None or pytree.tree_all(torch.is_tensor, out))
    )


class SizeConstants(ConstantOrigins[Callable[[], None]]):
    """An origin is the function that specializes a size."""

    def note_fold(
        self, func: OpOverload, values: Sequence[object], out: object
    ) -> None:
        if (sizes := self.follow(values, out)) and _reveals_values(func, out):
            for specialize in sizes:
                specialize()
