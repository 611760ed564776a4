"""
Apply autocast inside composite operators while a program is decomposed.

A composite operator without an autocast rule, such as einsum on the CPU, gets its
casts from the operators that it calls. Export preserves or decomposes it below
autograd, where autocast is off.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch._functorch._aot_autograd.functional_utils import from_fun
from torch._guards import detect_fake_mode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._python_dispatch import _disable_current_modes, TorchDispatchMode


__all__ = ["call_in_inference_mode", "decompose_if_autocast"]

aten = torch.ops.aten


class _DtypeLog(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, list[torch.dtype]]] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        dtypes = [t.dtype for t in pytree.tree_iter(result) if torch.is_tensor(t)]
        # A cast that only does what type promotion would have done changes nothing.
        if dtypes and func.overloadpacket not in (aten.to, aten._to_copy):
            self.calls.append((func, dtypes))
        return result


def _autocast_changes(composite: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    """Run ``composite`` off the record, with and without autocast, and compare."""
    tensors = (t for t in pytree.tree_iter((args, kwargs)) if torch.is_tensor(t))
    if not any(tensor.is_floating_point() for tensor in tensors):
        return False
    args, kwargs = pytree.tree_map_only(torch.Tensor, from_fun, (args, kwargs))
    fake_mode = detect_fake_mode((args, kwargs))
    if fake_mode is None or fake_mode.shape_env is None:
        return False

    def calls() -> list[Any]:
        # A fake tensor remembers the symbol for its item(), so use others.
        aliases = pytree.tree_map_only(torch.Tensor, torch.detach, (args, kwargs))
        with _DtypeLog() as log:
            composite(*aliases[0], **aliases[1])
        return log.calls

    with (
        _disable_current_modes(),  # The tracer, and the log of an enclosing operator.
        fake_mode,
        fake_mode.shape_env.ignore_fresh_unbacked_symbols(),
        torch.no_grad(),
    ):
        try:
            with_autocast = calls()
        except GuardOnDataDependentSymNode:  # It can only be traced as a whole.
            return False
        try:
            with torch._C._DisableAutocast():
                return calls() != with_autocast
        except RuntimeError:  # The dtypes of the operands agree only once cast.
            return True


def decompose_if_autocast(
    kernel: Callable[..., Any],
    decomposition: Callable[..., Any],
    composite: Callable[..., Any],
) -> Callable[..., Any]:
    """Wrap an autograd ``kernel``. ``decomposition`` is the one that was asked for."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not (
            torch._C._is_any_autocast_enabled()
            and _autocast_changes(composite, args, kwargs)
        ):
            return kernel(*args, **kwargs)
        result = decomposition(*args, **kwargs)
        return composite(*args, **kwargs) if result is NotImplemented else result

    return wrapper


def call_in_inference_mode(op: torch._ops.OpOverload, args: Any, kwargs: Any) -> Any:
    """Calls ``op`` on fake tensors. Inference tensors would skip autograd's casts."""

    def normal(t: torch.Tensor) -> torch.Tensor:
        is_cast = t.is_floating_point() and t.layout == torch.strided
        return t.new_empty_strided(t.shape, t.stride()) if is_cast else t

    is_pure = not any(argument.alias_info for argument in op._schema.arguments)
    if torch._C._is_any_autocast_enabled() and is_pure and op._can_decompose():
        with torch.inference_mode(False), torch.no_grad():
            operands = pytree.tree_map_only(torch.Tensor, normal, (args, kwargs))
            if _autocast_changes(op, *operands):
                return op(*operands[0], **operands[1])
    return op(*args, **kwargs)
