"""Shared by the operators whose subgraphs do not run exactly once."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any, TYPE_CHECKING

import torch
from torch._higher_order_ops.operand_table import describe
from torch._subclasses._subgraph_constants import scopes, without_known_value
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode


if TYPE_CHECKING:
    from collections.abc import Callable


__all__ = ["ControlFlowMixin", "hiding_carries", "subgraph_scope"]


def subgraph_scope(op: object) -> AbstractContextManager[None]:
    """Surrounds any run of the subgraphs of ``op`` on fake tensors."""
    runs = describe(op).runs
    return nullcontext() if runs == "once" else scopes.enter(repeats=runs != "maybe")


def hiding_carries(
    combine_fn: Callable[..., Any], count: int, shape_env: Any
) -> Callable[..., Any]:
    """``combine_fn`` as any step of a scan, where no value of a carry is known."""

    def step(*args: Any) -> list[Any]:
        # Symbols for the values that it reads from a carry are local to it.
        with shape_env.ignore_fresh_unbacked_symbols() if shape_env else nullcontext():
            out = combine_fn(*map(without_known_value, args[:count]), *args[count:])
        return [*map(without_known_value, out[:count]), *out[count:]]

    return step


class ControlFlowMixin:
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Some kernels run the body on copies, so its writes would go unseen.
        if indices := kwargs.get("mutated_arg_indices"):
            operands = [x for i in describe(self).mutable for x in args[i]]
            _forget_values([operands[int(i)] for i in indices.split(",") if i])
        with subgraph_scope(self):
            return super().__call__(*args, **kwargs)  # type: ignore[misc]


def _forget_values(operands: list[Any]) -> None:
    tensors = [t for t in operands if isinstance(t, torch.Tensor)]
    if (mode := get_proxy_mode()) is not None:
        mode.stale_memory.add(tensors)
    for tensor in tensors:
        if isinstance(tensor, FakeTensor):  # Python only; noqa: ISINSTANCE_FAKE_TENSOR
            tensor.fake_mode.fake_tensor_converter.known_values.forget(tensor)
            tensor.constant = None
