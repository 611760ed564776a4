"""Watches the tensors that a traced function uses without having been given them.

These are the state of a model, and the graph repeats its writes on every call.
"""

import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch._guards import active_fake_mode
from torch._ops import OpOverload
from torch._subclasses._written_memory import WrittenMemory
from torch._subclasses.fake_tensor import is_fake
from torch.fx import Node, Tracer
from torch.utils._python_dispatch import _disable_current_modes


__all__ = ["CapturedState"]

_OVERWRITES = ("aten::copy_", "aten::fill_", "aten::zero_")


def _scalar_value(tensor: Tensor) -> object:
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and not tensor.is_meta
        return tensor.item() if is_plain and tensor.numel() == 1 else None


class CapturedState:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._written = WrittenMemory()
        self._without_grad: dict[int, Tensor] = {}
        self._read: dict[int, tuple[Tensor, object]] = {}
        self._visited: set[Node] = set()

    def note_writes(
        self, func: OpOverload, args: Sequence[object], written: Sequence[Tensor]
    ) -> None:
        literal = (
            self._literal(*args[1:2]) if func._schema.name in _OVERWRITES else None
        )
        if literal is None or self._changes_what_was_read(written, literal):
            self._written.add(written)
        if active_fake_mode() is not None:
            with torch._C.DisableTorchFunction():
                for base in (t if t._base is None else t._base for t in written):
                    if not is_fake(base) and not base.requires_grad:
                        self._without_grad[id(base)] = base

    def _literal(self, value: object = 0) -> object:
        """The number that each call writes, if it is always the same."""
        if not isinstance(value, Tensor):
            return value if isinstance(value, (int, float)) else None
        constant = getattr(self._tracer.tensor_tracker.get(value), "constant", None)
        return None if constant is None else _scalar_value(constant)

    def _changes_what_was_read(self, written: Sequence[Tensor], to: object) -> bool:
        memory = WrittenMemory()
        memory.add(written)
        return any(value != to and memory.holds(t) for t, value in self._read.values())

    def note_read(self, arguments: Iterable[object]) -> None:
        """A Python value, which the graph will hold as a literal, came from these."""
        pending = [a.node if isinstance(a, torch.fx.Proxy) else a for a in arguments]
        while pending:
            source = pending.pop()
            if isinstance(source, Tensor):
                self._read.setdefault(id(source), (source, _scalar_value(source)))
            elif isinstance(source, torch.fx.Node) and source not in self._visited:
                self._visited.add(source)
                if source.op == "get_attr":
                    pending.append(
                        operator.attrgetter(source.target)(self._tracer.root)
                    )
                elif isinstance(source.meta.get("val"), Tensor):
                    pending += source.all_input_nodes

    @contextmanager
    def watch(self) -> Iterator[None]:
        try:
            yield
            for tensor, value in self._read.values():
                is_known = value is not None and active_fake_mode() is None
                if is_known and value == _scalar_value(tensor):
                    continue
                if self._written.holds(tensor):
                    raise RuntimeError(
                        f"A {tensor.dtype} tensor of shape {list(tensor.shape)} that "
                        "is not an input of the trace was read as a Python value and "
                        "then mutated, so the graph would be wrong from the second call "
                        "on. Compute with the tensor itself, or if only the first call "
                        "writes to it, call the function once before tracing."
                    )
        finally:
            # Autograd records a write even when a fake mode does not perform it.
            with torch._C.DisableTorchFunction(), _disable_current_modes():
                for tensor in self._without_grad.values():
                    if tensor.grad_fn is not None:
                        tensor.detach_()
            self._without_grad.clear()
            self._read.clear()
