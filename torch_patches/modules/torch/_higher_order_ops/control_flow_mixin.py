"""Shared by the operators whose subgraphs do not run exactly once."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch._higher_order_ops.operand_table import describe
from torch._subclasses._subgraph_constants import scopes
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode


__all__ = ["ControlFlowMixin", "subgraph_scope"]


def subgraph_scope(op: object) -> AbstractContextManager[None]:
    """Surrounds any run of the subgraphs of ``op`` on fake tensors."""
    runs = describe(op).runs
    return nullcontext() if runs == "once" else scopes.enter(repeats=runs != "maybe")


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
        if isinstance(tensor, FakeTensor):
            tensor.fake_mode.fake_tensor_converter.known_values.forget(tensor)
            tensor.constant = None
