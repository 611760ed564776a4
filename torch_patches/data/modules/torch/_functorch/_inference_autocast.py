"""
Trace a graph that uses autocast outside inference mode.

A composite operator such as einsum gets its casts when autograd decomposes it.
Inference mode skips autograd, so it would be decomposed where autocast is off.
"""

import functools
from collections.abc import Callable
from typing import Any, cast, TypeVar

import torch
import torch.utils._pytree as pytree


__all__ = ["keeps_autocast"]

F = TypeVar("F", bound=Callable[..., Any])


def _uses_autocast(module: torch.nn.Module) -> bool:
    from torch._higher_order_ops.wrap import wrap_with_autocast

    graphs = (m.graph for m in module.modules() if isinstance(m, torch.fx.GraphModule))
    return torch._C._is_any_autocast_enabled() or any(
        node.target is wrap_with_autocast for graph in graphs for node in graph.nodes
    )


def _cannot_leave_inference_mode(value: object) -> bool:
    return torch.is_tensor(value) and value.requires_grad and value.is_inference()


def keeps_autocast(export: F) -> F:
    @functools.wraps(export)
    def wrapper(mod: torch.nn.Module, args: Any, **options: Any) -> Any:
        if not (torch.is_inference_mode_enabled() and _uses_autocast(mod)):
            return export(mod, args, **options)
        state = {
            name: parameter.detach()
            for name, parameter in mod.named_parameters()
            if _cannot_leave_inference_mode(parameter)
        }
        args = pytree.tree_map_only(_cannot_leave_inference_mode, torch.detach, args)
        with (
            torch.nn.utils.stateless._reparametrize_module(
                mod, state, tie_weights=True
            ),
            torch.inference_mode(False),
            torch.no_grad(),
        ):
            return export(mod, args, **options)

    return cast(F, wrapper)
