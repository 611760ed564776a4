"""Traces tensors that are built from lists of tensors or of symbolic numbers.

The constructors read such elements in C++, unseen by any dispatch mode, which
freezes their example values. Here the result is built from operators.
"""

from __future__ import annotations

import itertools
from typing import Any, TYPE_CHECKING

import torch
from torch import Tensor
from torch._subclasses._size_constants import may_specialize
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.proxy_tensor import (
    disable_proxy_modes_tracing,
    get_proxy_mode,
    get_proxy_slot,
    track_tensor,
)
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.types import py_sym_types
from torch.utils._python_dispatch import _disable_current_modes


if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence


__all__ = ["build_tensor", "construct", "count_literals", "trace_constructor"]

# The position and the name of the data
_DATA = {
    torch.tensor: (0, "data"),
    torch.as_tensor: (0, "data"),
    torch.asarray: (0, "obj"),
    Tensor.new_tensor: (1, "data"),
    Tensor.new: (1, "data"),
}


def _slot(tensor: Tensor) -> Any:
    mode = get_proxy_mode()
    return None if mode is None else get_proxy_slot(tensor, mode.tracer, None)


def _is_traced(element: object) -> bool:
    if isinstance(element, Tensor):
        return is_fake(element) or _slot(element) is not None
    return isinstance(element, py_sym_types) and has_free_symbols(element)


def _depends_on_input(tensor: Tensor) -> bool:
    slot = _slot(tensor)
    pending, seen = [] if slot is None else [slot.proxy.node], set()
    while pending:
        node = pending.pop()
        if node.op == "placeholder":
            return True
        pending += (n for n in node.all_input_nodes if n not in seen)
        seen.update(node.all_input_nodes)
    return False


def _is_literal(element: object) -> bool:
    return not isinstance(element, Tensor) and not _is_traced(element)


def _elements(data: object) -> Iterator[Any]:
    if isinstance(data, (list, tuple, range)):
        for item in data:
            yield from _elements(item)
    else:
        yield data


def count_literals(data: object) -> int:
    return sum(map(_is_literal, _elements(data)))


def _example(data: Any) -> Any:
    """The data with an untraced element in place of each traced one."""
    if isinstance(data, (list, tuple)):
        return [_example(item) for item in data]
    if not _is_traced(data):
        return data
    if not isinstance(data, Tensor):
        return data.node.hint if data.node.has_hint() else data.node.pytype()
    with _disable_current_modes():
        return torch.zeros([int(n) for n in data.shape], dtype=data.dtype, device="cpu")


def _assemble(elements: list[Any], like: Tensor) -> Tensor:
    def convert(tensor: Tensor) -> Tensor:
        same = (tensor.dtype, tensor.device) == (like.dtype, like.device)
        return tensor if same else tensor.to(like.device, like.dtype)

    def scalar(element: Any) -> Tensor:
        if isinstance(element, Tensor):
            return convert(element.detach().reshape(()))
        return torch.scalar_tensor(element, dtype=like.dtype, device=like.device)

    if like.dim() == 0:
        return scalar(elements[0])
    pieces = []
    for are_literals, run in itertools.groupby(elements, _is_literal):
        if not are_literals:
            pieces.append(torch.stack([scalar(element) for element in run]))
            continue
        # A literal may be a NumPy array
        numbers = _elements([e.tolist() if hasattr(e, "tolist") else e for e in run])
        pieces.append(convert(torch.tensor([*numbers], dtype=like.dtype, device="cpu")))
    flat = pieces[0] if len(pieces) == 1 else torch.cat(pieces)
    return flat if like.dim() == 1 else flat.view(like.shape)


def build_tensor(
    func: Callable[..., Tensor], args: Sequence[Any], kwargs: dict[str, Any]
) -> Tensor | None:
    """The result of a constructor, or None if its data holds nothing traced."""
    position, name = _DATA[func]
    data = args[position] if position < len(args) else kwargs.get(name)
    is_list = isinstance(data, (list, tuple)) and not isinstance(data, torch.Size)
    # Tensor.new takes a number or a torch.Size as the size
    if isinstance(data, Tensor) or (func is Tensor.new and not is_list):
        return None
    elements = list(_elements(data))
    if not any(map(_is_traced, elements)):
        return None
    # As a literal, a lone real value can be read back.
    if len(elements) == 1 and isinstance(lone := elements[0], Tensor):
        if not is_fake(lone) and not _depends_on_input(lone):
            return None

    # The constructor itself checks the call, and decides on shape, dtype and device.
    with disable_proxy_modes_tracing():
        example = func(
            *(_example(a) if a is data else a for a in args),
            **{k: _example(v) if v is data else v for k, v in kwargs.items()},
        )
    result = _assemble(elements, example)
    if example.requires_grad:
        return result.requires_grad_()
    if getattr(example, "constant", None) is None or not all(
        isinstance(e, py_sym_types) and may_specialize(e) for e in elements
    ):
        return result

    example.fake_mode.fake_tensor_converter.size_constants.add(
        example.constant, elements
    )
    if (slot := _slot(result)) is not None:
        track_tensor(example, slot.proxy, constant=None, tracer=get_proxy_mode().tracer)
    return example


def construct(name: str, /, *args: Any, **kwargs: Any) -> Tensor:
    """Stands for a constructor in Dynamo's graphs, which are traced again."""
    func = getattr(Tensor if name.startswith("new") else torch, name)
    result = build_tensor(func, args, kwargs)
    return func(*args, **kwargs) if result is None else result


def _index_with_tensors(index: object) -> object:
    def build(item: object) -> object:
        if not isinstance(item, (list, tuple)):
            return item
        result = build_tensor(torch.tensor, (item,), {"device": "cpu"})
        return item if result is None else result

    if isinstance(index, tuple):
        return tuple(map(build, index))
    # A short list that holds tensors or lists is itself taken for a tuple
    if isinstance(index, list) and all(
        isinstance(i, (int, torch.SymInt)) for i in index
    ):
        return build(index)
    return index


def _read_for_legacy_constructor(func: Callable[..., Any], element: Tensor) -> Any:
    """torch.Tensor([...]) bypasses torch function modes, so only constants will do."""
    if (constant := getattr(element, "constant", None)) is not None:
        element = constant
    if not (
        get_proxy_mode()._error_on_data_dependent_ops and _depends_on_input(element)
    ):
        return func(element)
    raise RuntimeError(
        "It appears that you're trying to get value out of a tracing tensor with "
        "torch.Tensor([...]) or another legacy constructor. The value is "
        "data-dependent; use torch.tensor([...]) or torch.stack([...]), which are traced."
    )


def trace_constructor(
    func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Make a call that may build a tensor from Python data, under make_fx."""
    if func in (Tensor.__getitem__, Tensor.__setitem__):
        args = (args[0], _index_with_tensors(args[1]), *args[2:])
    elif func in (Tensor.__float__, Tensor.__index__):
        if torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python):
            return _read_for_legacy_constructor(func, args[0])
    elif func is torch.tensor and args and isinstance(args[0], torch.SymFloat):
        if args[0].node.has_hint():  # test_tensor_symfloat wants it specialized
            return func(*args, **kwargs)
    if func in _DATA and (result := build_tensor(func, args, kwargs)) is not None:
        return result
    return func(*args, **kwargs)
