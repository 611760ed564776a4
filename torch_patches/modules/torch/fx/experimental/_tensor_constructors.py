"""Traces tensors that are built from lists of tensors or of symbolic numbers.

The constructors read such elements in C++, unseen by any dispatch mode, which
freezes their example values. torch._refs.tensor builds the result from ops.
"""

from __future__ import annotations

from typing import Any, TYPE_CHECKING

import torch
from torch import Tensor


if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode


__all__ = [
    "bind_constructor",
    "CONSTRUCTING_FUNCTIONS",
    "redirect_constructor",
    "trace_constructor",
]

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_SEQUENCES = (list, tuple, range)

_POSITIONAL = {
    torch.tensor: ("data",),
    torch.as_tensor: ("data",),
    torch.asarray: ("obj",),
    Tensor.new_tensor: ("self", "data"),
    Tensor.new: ("self", "data"),
}
_OPTIONS = {
    torch.tensor: {"dtype", "device", "requires_grad", "pin_memory"},
    torch.as_tensor: {"dtype", "device"},
    torch.asarray: {"dtype", "device", "requires_grad", "copy"},
    Tensor.new_tensor: {"dtype", "device", "requires_grad", "pin_memory", "layout"},
    Tensor.new: {"device"},
}
_SPARSE = (
    torch.sparse_bsc_tensor,
    torch.sparse_bsr_tensor,
    torch.sparse_compressed_tensor,
    torch.sparse_coo_tensor,
    torch.sparse_csc_tensor,
    torch.sparse_csr_tensor,
)
_INDEXING = (Tensor.__getitem__, Tensor.__setitem__)
# How torch.Tensor([...]) and its typed siblings read an element.
_CONVERSIONS = (Tensor.__float__, Tensor.__index__)

CONSTRUCTING_FUNCTIONS = frozenset({*_POSITIONAL, *_SPARSE, *_INDEXING, *_CONVERSIONS})

_Call = tuple["Callable[..., Any]", "Sequence[Any]", dict[str, Any]]


def _elements(data: object) -> Iterator[object]:
    if isinstance(data, (list, tuple)):
        for item in data:
            yield from _elements(item)
    else:
        yield data


def _needs_ops(data: object) -> bool:
    return not isinstance(data, Tensor) and any(
        isinstance(e, (Tensor, *_SYMBOLIC)) for e in _elements(data)
    )


def _normalize(data: object) -> tuple[Any, tuple[int, ...]]:
    """The data as nested lists of scalars and tensors, and its shape."""
    if isinstance(data, _SEQUENCES):
        rows = [_normalize(item) for item in data]
        shapes = {shape for _, shape in rows}
        if len(shapes) > 1:
            raise ValueError(f"expected sequences of equal shape, got {sorted(shapes)}")
        return [row for row, _ in rows], (len(rows), *next(iter(shapes), ()))
    if isinstance(data, Tensor):
        if data.numel() != 1:
            raise ValueError(
                "only one element tensors can be converted to Python scalars"
            )
        return data, ()
    if hasattr(data, "__array_interface__"):
        tensor = torch.tensor(data, device="cpu")
        return _split(tensor), tuple(tensor.shape)
    return data, ()


def _split(tensor: Tensor) -> Any:
    return tensor if tensor.dim() == 0 else [_split(row) for row in tensor.unbind()]


def _build(data: object, **options: Any) -> Tensor:
    if options.get("device") is None:
        options["device"] = torch.get_default_device()
    return torch._refs.tensor(_normalize(data)[0], **options)


def bind_constructor(
    func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[object, dict[str, Any]] | None:
    """The data and the options, or None to let ``func`` deal with the call."""
    names = _POSITIONAL[func]
    if len(args) > len(names) or kwargs.keys() & names[: len(args)]:
        return None
    options = {**dict(zip(names, args)), **kwargs}
    like = options.pop("self") if "self" in names else None
    data = options.pop("obj" if func is torch.asarray else "data", None)
    if not options.keys() <= _OPTIONS[func] or options.pop("copy", None) is False:
        return None
    if options.pop("layout", None) not in (None, torch.strided):
        return None
    # Tensor.new takes a number or a torch.Size as the size
    if func is Tensor.new and type(data) not in (list, tuple):
        return None
    options = {name: value for name, value in options.items() if value is not None}
    if like is not None:
        options = {"dtype": like.dtype, "device": like.device, **options}
    return data, options


def _index_with_tensors(index: object) -> object:
    if isinstance(index, tuple):
        return tuple(
            _build(item, device="cpu")
            if isinstance(item, (list, tuple)) and _needs_ops(item)
            else item
            for item in index
        )
    # A short list that holds tensors or lists is itself taken for a tuple
    if isinstance(index, list) and any(isinstance(item, _SYMBOLIC) for item in index):
        if all(isinstance(item, (int, *_SYMBOLIC)) for item in index):
            return _build(index, device="cpu")
    return index


def _sparse_component(data: object) -> object:
    holds_tensors = any(isinstance(e, Tensor) for e in _elements(data))
    return _build(data) if isinstance(data, (list, tuple)) and holds_tensors else data


def redirect_constructor(
    func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> _Call | None:
    """The call to make instead, if this one would read traced values in C++."""
    if func in _INDEXING:
        if not isinstance(args[1], (list, tuple)):
            return None
        index = _index_with_tensors(args[1])
        if type(index) is type(args[1]) and all(a is b for a, b in zip(index, args[1])):  # type: ignore[call-overload]
            return None
        return func, (args[0], index, *args[2:]), kwargs
    if func in _SPARSE:
        components = {name: _sparse_component(v) for name, v in kwargs.items()}
        return func, [_sparse_component(arg) for arg in args], components
    bound = bind_constructor(func, args, kwargs) if func in _POSITIONAL else None
    if bound is None or not _needs_ops(bound[0]):
        return None
    return _build, (bound[0],), bound[1]


def trace_constructor(
    mode: ProxyTorchDispatchMode,
    func: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    """Make the call under make_fx."""
    if func in _CONVERSIONS:
        if torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python):
            return _read_for_legacy_constructor(mode, func, args[0])
        return func(*args, **kwargs)

    redirected = redirect_constructor(func, args, kwargs)
    if redirected is not None and func in _POSITIONAL:
        data = redirected[1][0]
        if isinstance(data, torch.SymFloat) and data.node.has_hint():
            # make_fx specializes a lone float, under a guard
            redirected = None
    func, args, kwargs = redirected or (func, args, kwargs)
    return func(*args, **kwargs)


def _read_for_legacy_constructor(
    mode: ProxyTorchDispatchMode, func: Callable[..., Any], element: Tensor
) -> Any:
    """These constructors bypass torch function modes, so only constants will do."""
    traced = mode.traced_memory
    traced.use([element])
    memory = traced.find(element)
    value = getattr(element, "constant", element)
    if memory is not None and memory.sources is not None and value is not None:
        traced.bake([element])
        return func(value)
    if not mode._error_on_data_dependent_ops:
        return func(element)
    raise RuntimeError(
        "It appears that you're trying to get value out of a tracing tensor with "
        "torch.Tensor([...]) or another legacy constructor. The value is "
        "data-dependent; use torch.tensor([...]) or torch.stack([...]), which are traced."
    )
