"""The check behind unbind_stack_aten_pass."""

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from .elide_copies import can_alias


def _is_laid_out_like(a: torch.Tensor, b: torch.Tensor) -> bool:
    return statically_known_true(sym_eq(a.shape, b.shape)) and all(
        statically_known_true(size == 1) or statically_known_true(x == y)
        for size, x, y in zip(a.shape, a.stride(), b.stride())
    )


def restacks_whole_tensor(cat: Node, base: Node, dim: int) -> bool:
    """Whether `cat`, of unsqueezed selects of `base` along `dim`, can be `base`."""
    if any(
        node.kwargs.get("dim", node.args[-1]) != dim for node in cat.all_input_nodes
    ):
        return False
    # A batch fusion leaves some of its nodes without a value, and selects all of each.
    values = cat.meta.get("val"), base.meta.get("val")
    if all(value is not None for value in values) and not _is_laid_out_like(*values):
        return False
    return can_alias(cat, cat, [base])
