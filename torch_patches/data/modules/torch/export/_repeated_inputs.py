"""Tell apart example inputs that are the same tensor."""

from typing import Any

import torch
import torch.utils._pytree as pytree


__all__ = ["separate_repeated_inputs"]


def _alias(tensor: torch.Tensor) -> torch.Tensor:
    alias = tensor.detach().requires_grad_(tensor.requires_grad)
    # Marks such as those of mark_dynamic are attributes.
    for name, value in vars(tensor).items():
        vars(alias).setdefault(name, value)
    return alias


def separate_repeated_inputs(
    mod: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """
    Replace each tensor that is an earlier input, or state of ``mod``, by an alias.

    Tracers know a tensor by its identity, and would read one placeholder for both.
    """
    seen = {id(tensor) for tensor in (*mod.parameters(), *mod.buffers())}
    seen.update(id(value) for m in mod.modules() for value in vars(m).values())
    leaves, spec = pytree.tree_flatten((args, kwargs))
    repeated = False
    for index, leaf in enumerate(leaves):
        if isinstance(leaf, torch.Tensor):
            if id(leaf) in seen:
                leaves[index] = _alias(leaf)
                repeated = True
            seen.add(id(leaf))
    return pytree.tree_unflatten(leaves, spec) if repeated else (args, kwargs)
