"""Traces tensors that are built from lists of tensors or of symbolic numbers.

The constructors read such elements in C++, unseen by any dispatch mode, which
freezes their example values. Here the result is built from operators.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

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
from torch.fx.experimental.symbolic_shapes import guard_scalar, has_free_symbols
from torch.types import py_sym_types
from torch.utils._python_dispatch import _disable_current_modes


__all__ = ["build_tensor", "construct", "trace_constructor"]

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


def _depends_on_input(tensors: Sequence[Tensor]) -> bool:
    pending = [slot.proxy.node for slot in map(_slot, tensors) if slot is not None]
    seen = set()
    while pending:
        node = pending.pop()
        if node.op == "placeholder":
            return True
        pending += (n for n in node.all_input_nodes if n not in seen)
        seen.update(node.all_input_nodes)
    return False


def _traced_elements(data: object) -> list[Any]:
    if not isinstance(data, (list, tuple)):
        return [data] if _is_traced(data) else []
    if set(map(type, data)) <= {bool, int, float}:  # quick for long literals
        return []
    return [element for item in data for element in _traced_elements(item)]


def _elements(data: Any) -> Iterator[Any]:
    if isinstance(data, (list, tuple, range)):
        for item in data:
            yield from _elements(item)
    elif hasattr(data, "__array_interface__"):
        yield from _elements(data.tolist())
    else:
        yield data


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

    # One operator for each distinct element that is traced, and one for all others
    def key(element: Any) -> object:
        if isinstance(element, Tensor):
            return id(element)
        return element.node.expr if _is_traced(element) else None

    keys = list(map(key, elements))
    traced = {k: element for k, element in zip(keys, elements) if k is not None}
    flat = torch.stack([scalar(element) for element in traced.values()])
    if literals := [element for k, element in zip(keys, elements) if k is None]:
        known = torch.tensor(literals, dtype=like.dtype, device="cpu")
        flat = torch.cat([flat, convert(known)])
    places, later = {k: i for i, k in enumerate(traced)}, itertools.count(len(traced))
    order = [next(later) if k is None else places[k] for k in keys]
    if order == list(range(len(order))):
        return flat if like.dim() == 1 else flat.view(like.shape)
    return flat[torch.tensor(order, device="cpu").view(like.shape)]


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
    traced = _traced_elements(data)
    all_real = all(isinstance(e, Tensor) and not is_fake(e) for e in traced)
    if all_real and not _depends_on_input(traced):
        return None

    # The constructor itself checks the call, and decides on shape, dtype and device.
    with disable_proxy_modes_tracing():
        example = func(
            *(_example(a) if a is data else a for a in args),
            **{k: _example(v) if v is data else v for k, v in kwargs.items()},
        )
    elements = list(_elements(data))
    size = elements[0] if len(elements) == 1 else None
    if isinstance(size, py_sym_types) and may_specialize(size):
        return _constant_of_size(size, example)
    result = _assemble(elements, example)
    return result.requires_grad_() if example.requires_grad else result


def _constant_of_size(size: Any, example: Tensor) -> Tensor | None:
    """A lone size stays dynamic until its value is read, and is a literal from then."""
    constant, mode = getattr(example, "constant", None), get_proxy_mode()
    if constant is None or mode is None or example.requires_grad:
        return None
    proxy = _slot(
        torch.full(example.shape, size, dtype=example.dtype, device=example.device)
    ).proxy
    track_tensor(example, proxy, constant=None, tracer=mode.tracer)

    def specialize() -> None:
        node, value = proxy.node, guard_scalar(size)
        with _disable_current_modes(), node.graph.inserting_before(node):
            literal = mode.tracer.create_arg(torch.full_like(constant, value))
        node.target = torch.ops.aten.lift_fresh_copy.default
        node.args, node.kwargs = (literal,), {}

    example.fake_mode.fake_tensor_converter.size_constants.add(
        constant, [functools.cache(specialize)]
    )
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
    if isinstance(index, list) and set(map(type, index)) <= {int, torch.SymInt}:
        return build(index)
    return index


def _read_for_legacy_constructor(func: Callable[..., Any], element: Tensor) -> Any:
    """torch.Tensor([...]) bypasses torch function modes, so only constants will do."""
    if getattr(_slot(element), "constant", None) is not None and is_fake(element):
        element = element if element.constant is None else element.constant
    refuses = get_proxy_mode()._error_on_data_dependent_ops
    if not (refuses and _depends_on_input([element])):
        return func(element)
    raise RuntimeError(
        "It appears that you're trying to get value out of a tracing tensor with "
        "torch.Tensor([...]) or another legacy constructor. The value is "
        "data-dependent; use torch.tensor([...]) or torch.stack([...]), which are traced."
    )


def _is_handled_elsewhere(data: object) -> bool:
    """Export has its own torch.tensor for symbols, and make_fx guards on a lone float."""
    if torch.compiler.is_exporting():
        return any(isinstance(e, py_sym_types) for e in _traced_elements(data))
    return isinstance(data, torch.SymFloat) and data.node.has_hint()


def trace_constructor(
    func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Make a call that may build a tensor from Python data, under make_fx."""
    if func in (Tensor.__getitem__, Tensor.__setitem__):
        args = (args[0], _index_with_tensors(args[1]), *args[2:])
    elif func in (Tensor.__float__, Tensor.__index__):
        if torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python):
            return _read_for_legacy_constructor(func, args[0])
    elif func is torch.tensor and args and _is_handled_elsewhere(args[0]):
        return func(*args, **kwargs)
    if func in _DATA and (result := build_tensor(func, args, kwargs)) is not None:
        return result
    return func(*args, **kwargs)
