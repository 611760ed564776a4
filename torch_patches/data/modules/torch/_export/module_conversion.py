"""Calls such as ``submodule.to(dtype)`` in a forward that is being exported.

A graph takes parameters as inputs, and cannot replace them. So a conversion that
leaves them as they are is skipped, and one that would change them is refused.
"""

from __future__ import annotations

import re
from typing import Any, TYPE_CHECKING

import torch
from torch.fx.experimental.proxy_tensor import (
    disable_proxy_modes_tracing,
    get_proxy_mode,
    has_proxy_slot,
)
from torch.nn import Module


if TYPE_CHECKING:
    from collections.abc import Callable, Sequence


__all__ = ["skips_conversion", "skips_dynamo_conversion"]

_CONVERSIONS = tuple(
    getattr(Module, name)
    for name in (
        "to",
        "type",
        "float",
        "double",
        "half",
        "bfloat16",
        "cpu",
        "cuda",
        "xpu",
    )
)


def skips_conversion(module: Module, key: str, convert: Callable[..., Any]) -> bool:
    """Whether ``module._apply(convert)`` leaves out a parameter, as it is traced."""
    parameter, mode = module._parameters[key], get_proxy_mode()
    if parameter is None or mode is None or not has_proxy_slot(parameter, mode.tracer):
        return False
    if _changes(convert, parameter):
        root = getattr(mode.tracer, "scope_root", module)
        paths = (path for path, p in root.named_parameters() if p is parameter)
        raise _refusal(module, key, next(paths, key))
    return True


def skips_dynamo_conversion(
    tx: Any, method: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> bool:
    """Whether a method call in Dynamo is a conversion that changes nothing."""
    if method not in _CONVERSIONS or args[0].source is None:
        return False
    module = args[0].value
    # Another _apply may convert more than parameters and buffers.
    known = (Module._apply, torch.nn.RNNBase._apply)
    if any(type(m)._apply not in known for m in module.modules()):
        return False
    # The real module does not show what forward has assigned to its buffers so far.
    effects = tx.output.side_effects
    tables = (m._buffers for m in module.modules())
    if any(t in effects and effects.is_modified(effects[t]) for t in tables):
        return False

    def value(variable: Any) -> Any:
        if variable.is_tensor():
            return variable.as_proxy().node.meta["example_value"]
        return variable.as_python_constant()

    def convert(tensor: torch.Tensor) -> torch.Tensor:
        holder = Module()
        holder.register_buffer("tensor", tensor)
        named = {name: value(variable) for name, variable in kwargs.items()}
        return method(holder, *map(value, args[1:]), **named).tensor

    with tx.fake_mode:
        for path, parameter in module.named_parameters():
            if _changes(convert, parameter):
                if not torch._dynamo.config.graph_break_on_nn_param_ctor:
                    return False  # Dynamo is then allowed to trace the new parameter
                owner, _, key = path.rpartition(".")
                prefix = re.sub(r"\._modules\['(\w+)'\]", r".\1", args[0].source.name)
                path = f"{prefix}.{path}".removeprefix("L['self'].")
                raise _refusal(module.get_submodule(owner), key, path)
        return not any(_changes(convert, buffer) for buffer in module.buffers())


def _changes(convert: Callable[..., Any], tensor: torch.Tensor) -> bool:
    """Tries ``convert`` on a stand-in, and leaves no node in the graph."""
    with (
        torch._C.DisableTorchFunction(),
        disable_proxy_modes_tracing(),
        torch.inference_mode(False),
    ):
        stand_in = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        if tensor.layout is torch.strided:  # for to(memory_format=...)
            stand_in = stand_in.new_empty_strided(tensor.shape, tensor.stride())
        return convert(stand_in) is not stand_in or stand_in._version != 0


def _refusal(module: Module, key: str, path: str) -> RuntimeError:
    path = path.removeprefix("_export_root.")
    return RuntimeError(
        f"Couldn't swap {module._get_name()}.{key}: forward converts the module that "
        f"holds the parameter '{path}', and an exported program cannot change its "
        "parameters that way. Convert the module before exporting it."
    )
