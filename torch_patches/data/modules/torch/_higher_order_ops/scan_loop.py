"""Runs the scan of a graph as a loop, whose steps autograd records like any code.

scan's own autograd kernel traces and partitions the backward on each call.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._C._functorch import TransformType
from torch._higher_order_ops.utils import _in_hop_compile
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack


__all__ = ["runs_as_loop", "scan_loop"]


def runs_as_loop(
    dispatch_key: DispatchKey,
    combine_fn: Callable[..., Any],
    init: Sequence[Tensor],
    xs: Sequence[Tensor],
    additional_inputs: Sequence[Any],
    mutated_arg_indices: str = "",
) -> bool:
    """True if something is to record a scan of real tensors, and nothing traces it."""
    tensors = [t for t in (*init, *xs, *additional_inputs) if isinstance(t, Tensor)]
    modes = _get_current_dispatch_mode_stack()
    if dispatch_key == DispatchKey.FuncTorchDynamicLayerFrontMode:
        transform = torch._C._functorch.peek_interpreter_stack().key()
        is_recorded = transform in (TransformType.Grad, TransformType.Jvp)
    elif dispatch_key == DispatchKey.Python:
        is_recorded = bool(modes)  # such as a counter of FLOPs
    else:
        is_recorded = (
            torch._C._dispatch_is_included_in_alias(dispatch_key, DispatchKey.Autograd)
            and torch.is_grad_enabled()
            and any(t.requires_grad for t in tensors)
        )
    return (
        is_recorded
        and not mutated_arg_indices
        # Who calls scan() itself keeps the partition, which saves fewer tensors.
        and not _in_hop_compile()
        and not any(hasattr(mode, "_mode_key") for mode in modes)  # as tracers have
        and all(type(t) in (Tensor, torch.nn.Parameter) for t in tensors)
        and not any(map(torch._is_functional_tensor, tensors))
        and len(xs) > 0
        and len(xs[0]) > 0
    )


def scan_loop(
    combine_fn: Callable[..., Any],
    init: Sequence[Tensor],
    xs: Sequence[Tensor],
    additional_inputs: Sequence[Any],
) -> tuple[Tensor | None, ...]:
    carry, steps = init, []
    for slices in zip(*(x.unbind() for x in xs)):
        results = combine_fn(*carry, *slices, *additional_inputs)
        results = torch.utils._pytree.tree_leaves(results)
        carry = results[: len(init)]
        steps.append(results[len(init) :])
    outputs = (None if ys[0] is None else torch.stack(ys) for ys in zip(*steps))
    # The next operator may write to a carry that the last step saved for backward.
    return (
        *(c.clone() for c in carry),
        *(y if y is None else y.contiguous() for y in outputs),
    )
