"""Exports a forward that computes gradients.

Export records operators above autograd, where ``linear`` is one call. But autograd
saves tensors below it: a transposed weight, the statistics of a norm, a detached
copy of a result. A backward formula that reads one of them reads a tensor that is
not in the graph, and so does any operator under ``torch.func.grad``. When that
happens, export drops the trace and records operators below autograd instead.
"""

from __future__ import annotations

import dataclasses
import functools
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TYPE_CHECKING, TypeVar

import torch
import torch.utils._pytree as pytree
from torch._C._functorch import (
    _grad_increment_nesting,
    get_interpreter_stack,
    is_gradtrackingtensor,
    TransformType,
)
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.proxy_tensor import (
    disable_proxy_modes_tracing,
    get_proxy_mode,
    get_proxy_slot,
    has_proxy_slot,
    set_proxy_slot,
)
from torch.nn.attention import sdpa_kernel, SDPBackend
from torch.overrides import TorchFunctionMode


if TYPE_CHECKING:
    from collections.abc import Callable


__all__ = [
    "check_transform_is_visible",
    "check_visible_above_autograd",
    "make_fx",
    "with_gradients",
]

_T = TypeVar("_T")


class _StartAgain(BaseException):
    """The trace above autograd is of no use. Not an error that forward should catch."""


@dataclasses.dataclass
class _Export:
    below_autograd: bool = False
    lost_a_tensor: bool = False


_current: ContextVar[_Export | None] = ContextVar("export", default=None)


def _enters_transform(module: torch.nn.Module) -> bool:
    """Whether it holds a graph of ``torch.func.grad``, which no ``finally`` would leave."""
    graphs = (m.graph for m in module.modules() if isinstance(m, torch.fx.GraphModule))
    return any(n.target is _grad_increment_nesting for g in graphs for n in g.nodes)


def with_gradients(export: Callable[..., _T]) -> Callable[..., _T]:
    """Makes ``export`` start again if its trace turns out to need autograd's view."""

    def run(**kwargs: Any) -> _T:
        token = _current.set(state := _Export())
        try:
            # A backward on a device's own thread would not see the state.
            with torch.autograd.set_multithreading_enabled(False):
                if not _enters_transform(kwargs["mod"]):
                    with suppress(_StartAgain):
                        return export(**kwargs)
                # The markers of such a call would cut the gradient that passes them.
                if paths := kwargs["preserve_module_call_signature"]:
                    raise RuntimeError(
                        f"Cannot preserve the call signature of {list(paths)} in a "
                        "forward that computes gradients: the backward pass reads "
                        "tensors from inside the modules. Export without "
                        "preserve_module_call_signature."
                    )
                state.below_autograd = True
                return export(**kwargs)
        finally:
            _current.reset(token)

    return run


def check_transform_is_visible() -> None:
    """Ends a trace above autograd, where the backward of ``torch.func.grad`` may fail."""
    if (state := _current.get()) is not None and not state.below_autograd:
        state.lost_a_tensor = True
        raise _StartAgain


def check_visible_above_autograd(tracer: Any, args: Any, kwargs: Any) -> None:
    """Notes a call that only a trace below autograd can record."""
    if (state := _current.get()) is None or state.below_autograd:
        return
    if TransformType.Grad in [layer.key() for layer in get_interpreter_stack() or ()]:
        check_transform_is_visible()
    in_backward = torch._C._current_graph_task_id() != -1

    def is_lost(x: object) -> bool:
        return (
            isinstance(x, torch.Tensor)
            and (in_backward or is_gradtrackingtensor(x))
            and is_fake(x)
            and not has_proxy_slot(x, tracer)
        )

    # The trace goes on: Dynamo's graph, stopped midway, would not leave an autocast.
    state.lost_a_tensor |= pytree.tree_any(is_lost, (args, kwargs))


def make_fx(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """The usual ``make_fx``, but below autograd if export has started again."""
    if (state := _current.get()) is None:
        return proxy_tensor.make_fx(function, *args, **options)

    def above_autograd(*inputs: Any) -> Any:
        graph = proxy_tensor.make_fx(function, *args, **options)(*inputs)
        if state.lost_a_tensor:
            raise _StartAgain
        return graph

    if not state.below_autograd:
        return above_autograd

    @functools.wraps(function)
    def in_mode(*inputs: Any) -> Any:
        with _BelowAutograd():
            return function(*inputs)

    table = {torch.ops.aten.detach.default: _pass_saved_tensor}
    options.update(pre_dispatch=False, decomposition_table=table)
    return proxy_tensor.make_fx(in_mode, *args, **options)


def _pass_saved_tensor(tensor: torch.Tensor) -> Any:
    """Keeps out of the graph the detach with which autograd saves or unpacks a result.

    Autograd puts the history back afterwards, unseen. In the graph, the detach would
    cut the gradient of a loss on the exported gradients.
    """
    # The model's own detach has come through autograd's kernel, which sets this.
    if torch._C._dispatch_tls_is_dispatch_key_excluded(
        torch._C.DispatchKey.AutogradFunctionality
    ):
        return NotImplemented
    mode = get_proxy_mode()
    if mode is None or (slot := get_proxy_slot(tensor, mode.tracer, None)) is None:
        return NotImplemented
    with disable_proxy_modes_tracing():
        saved = torch.ops.aten.detach.default(tensor)
    set_proxy_slot(saved, mode.tracer, slot)
    return saved


class _BelowAutograd(TorchFunctionMode):
    """Keeps ``no_grad`` regions and a portable attention, as a trace above it does."""

    def __init__(self) -> None:
        super().__init__()
        # The graph needs no enable_grad, and run_decompositions fails on one.
        self.records_grad_mode = torch.is_grad_enabled()

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        if func is torch._C._set_grad_enabled:
            self._record_grad_mode(*args)
        elif func is torch.autograd.grad and not kwargs.get("create_graph"):
            self._record_grad_mode(False)
            gradients = func(*args, **kwargs)
            self._record_grad_mode(torch.is_grad_enabled())
            return gradients
        # The backward of a fused attention reads statistics that the forward's
        # decomposition does not compute.
        with sdpa_kernel(SDPBackend.MATH):
            return func(*args, **kwargs)

    def _record_grad_mode(self, enabled: bool) -> None:
        if self.records_grad_mode and (mode := get_proxy_mode()) is not None:
            target = torch._C._set_grad_enabled
            node = mode.tracer.create_node("call_function", target, (enabled,), {})
            node.meta["val"] = None
