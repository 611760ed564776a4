"""The ranges that a saved program needs."""

from typing import Any

import torch
import torch.utils._pytree as pytree
from torch.fx.experimental.symbolic_shapes import free_symbols, free_unbacked_symbols
from torch.types import py_sym_types


__all__ = ["used_ranges"]


def used_ranges(program: Any) -> dict[Any, Any]:
    """Leaves out the symbols that control flow made on the way, in runs that it drops."""
    ranges = program.range_constraints
    unused = {key for key in ranges if key.is_Symbol and free_unbacked_symbols(key)}
    for module in program.graph_module.modules() if unused else ():
        for node in module.graph.nodes if hasattr(module, "graph") else ():
            unused -= set(node.meta.get("unbacked_bindings") or ())
            for value in pytree.tree_leaves(node.meta.get("val")):
                if isinstance(value, (torch.Tensor, *py_sym_types)):
                    unused -= set(free_symbols(value))
    return {key: bounds for key, bounds in ranges.items() if key not in unused}
