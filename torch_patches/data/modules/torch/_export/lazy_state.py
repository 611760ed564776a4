"""Takes out of a model the traced tensors that its forward stored on first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch._subclasses.fake_tensor import is_fake


__all__ = ["forget_lazy_state"]


def _tables(module: torch.nn.Module) -> list[dict[str, Any]]:
    return [module._buffers, module._parameters, vars(module)]


def _holds_fake(value: object) -> bool:
    leaves = pytree.tree_leaves(value)
    return any(isinstance(leaf, torch.Tensor) and is_fake(leaf) for leaf in leaves)


@contextmanager
def forget_lazy_state(root: torch.nn.Module) -> Iterator[None]:
    """Reparametrization restores only the names that held a tensor to begin with."""
    snapshots = [
        (m, [dict(table) for table in _tables(m)], set(m._non_persistent_buffers_set))
        for m in root.modules()
        if not isinstance(m, torch.jit.ScriptModule)
    ]
    try:
        yield
    finally:
        for module, tables, non_persistent in snapshots:
            filled = [
                (table, before, name)
                for table, before in zip(_tables(module), tables)
                for name, value in table.items()
                if name not in before or (before[name] is None and value is not None)
            ]
            if any(_holds_fake(table[name]) for table, _, name in filled):
                # Flags that were set along with a tensor must go with it.
                for table, before, name in filled:
                    if name in before:
                        table[name] = None
                    else:
                        del table[name]
            # register_buffer also sets whether a buffer is persistent.
            names = module._non_persistent_buffers_set
            names.intersection_update(module._buffers.keys() - tables[0].keys())
            names.update(non_persistent)
