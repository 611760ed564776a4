"""The check behind unbind_stack_aten_pass."""

from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from .elide_copies import can_alias
from .split_cat_pieces import same_layout, val


def restacks_whole_tensor(cat: Node, base: Node, dim: int) -> bool:
    """Whether `cat`, of unsqueezed selects of `base` along `dim`, can be `base`."""
    if any(
        node.kwargs.get("dim", node.args[-1]) != dim for node in cat.all_input_nodes
    ):
        return False
    # A batch fusion leaves some of its nodes without a value, and selects all of each.
    a, b = val(cat), val(base)
    if a is not None and b is not None:
        if not (statically_known_true(sym_eq(a.shape, b.shape)) and same_layout(a, b)):
            return False
    return can_alias(cat, cat, [base])
