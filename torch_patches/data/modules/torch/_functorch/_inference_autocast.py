"""
Trace a graph that uses autocast outside inference mode.

A composite operator such as einsum gets its casts when autograd decomposes it.
Inference mode skips autograd, so it would be decomposed where autocast is off.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast, TypeVar

import torch


__all__ = ["keeps_autocast", "reaching_autograd"]

F = TypeVar("F", bound=Callable[..., Any])


def _misses_autocast(module: torch.nn.Module) -> bool:
    from torch._higher_order_ops.wrap import wrap_with_autocast

    if not torch.is_inference_mode_enabled():
        return False
    graphs = (m.graph for m in module.modules() if isinstance(m, torch.fx.GraphModule))
    return torch._C._is_any_autocast_enabled() or any(
        node.target is wrap_with_autocast for graph in graphs for node in graph.nodes
    )


@contextmanager
def reaching_autograd(
    module: torch.nn.Module, state: dict[str, Any], inputs: list[Any]
) -> Iterator[None]:
    """Edits ``state`` and ``inputs``, as only in that mode may they require grad."""
    if not _misses_autocast(module):
        yield
        return
    detached = {
        id(t): t.detach()
        for t in (*state.values(), *inputs)
        if torch.is_tensor(t) and t.requires_grad and t.is_inference()
    }
    state.update({name: detached.get(id(t), t) for name, t in state.items()})
    inputs[:] = [detached.get(id(t), t) for t in inputs]
    with torch.inference_mode(False), torch.no_grad():
        yield


def keeps_autocast(export: F) -> F:
    @functools.wraps(export)
    def wrapper(mod: torch.nn.Module, args: Any, **options: Any) -> Any:
        if not _misses_autocast(mod):
            return export(mod, args, **options)
        state, inputs = dict(mod.named_parameters(remove_duplicate=False)), list(args)
        with (
            reaching_autograd(mod, state, inputs),
            torch.nn.utils.stateless._reparametrize_module(mod, state),
        ):
            return export(mod, inputs, **options)

    return cast(F, wrapper)
