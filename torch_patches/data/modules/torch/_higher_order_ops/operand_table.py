"""What each higher-order operator does with its operands."""

from __future__ import annotations

from typing import Literal, NamedTuple

import torch


__all__ = ["Description", "Operands", "describe"]


class Operands(NamedTuple):
    """Which arguments of an operator its subgraphs take last."""

    # Positions of the arguments that hold the subgraphs
    subgraphs: tuple[int, ...]
    # Position of the list of operands, or None if they are the last arguments
    position: int | None


class Description(NamedTuple):
    operands: tuple[Operands, ...] = ()
    # How often a subgraph runs in one call
    runs: Literal["once", "maybe", "repeatedly"] = "once"
    # Positions of the lists whose elements `mutated_arg_indices` counts through
    mutable: tuple[int, ...] = ()


_WRAPPER = Description((Operands((0,), None),))
_WHILE_LOOP = Description((Operands((0, 1), 3),), "repeatedly", mutable=(2, 3))
_TABLE = {
    "associative_scan": Description((Operands((0,), 2),), "repeatedly"),
    "cond": Description((Operands((1, 2), 3),), "maybe"),
    "flex_attention": Description((Operands((3,), 7), Operands((4,), 8)), "repeatedly"),
    "hints_wrapper": Description((Operands((0,), 1),)),
    "invoke_subgraph": _WRAPPER,
    "map_impl": Description((Operands((0,), 2),), "repeatedly", mutable=(1, 2)),
    "run_const_graph": Description((Operands((0,), 1),)),
    "scan": Description((Operands((0,), 3),), "repeatedly", mutable=(1, 2, 3)),
    "strict_mode": Description((Operands((0,), 1),)),
    "switch": Description((Operands((1,), 2),), "maybe"),
    "tag_activation_checkpoint": _WRAPPER,
    "while_loop": _WHILE_LOOP,
    "while_loop_stack_output": _WHILE_LOOP,
    "wrap": _WRAPPER,
    "wrap_with_autocast": Description((Operands((4,), None),)),
    "wrap_with_set_grad_enabled": Description((Operands((1,), None),)),
}


def describe(op: object) -> Description:
    """For an operator that is not known here, a description that asks for nothing."""
    if isinstance(op, torch._higher_order_ops.BaseHOP):
        return _WRAPPER
    if isinstance(op, torch._ops.HigherOrderOperator):
        return _TABLE.get(op.name(), Description())
    return Description()
