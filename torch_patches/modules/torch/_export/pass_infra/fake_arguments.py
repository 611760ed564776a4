from typing import Any

import torch
from torch._export.pass_infra.proxy_value import ProxyValue
from torch.fx.passes import _fake_values
from torch.utils import _pytree as pytree


class FakeArguments:
    """The fake tensors that a pass computes with, in place of a program's own.

    They are copies, so that replaying an in-place operator changes neither real
    tensors nor recorded values.
    """

    def __init__(self, mode: Any) -> None:
        self._mode = mode
        # Holds on to each original, to keep its id from being reused.
        self._copies: dict[int, tuple[Any, Any]] = {}

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in self._copies:
            fake = tensor
            if not _fake_values.is_fake(tensor):
                if tensor.is_quantized:
                    return tensor  # There are no quantized fake tensors.
                fake = self._mode.from_tensor(tensor, static_shapes=True)
            self._copies[id(tensor)] = tensor, _fake_values.scratch_copy(fake)
        return self._copies[id(tensor)][1]

    def _object(self, obj: torch.ScriptObject) -> Any:
        if id(obj) not in self._copies:
            self._copies[id(obj)] = obj, _fake_values.fake_object(self._mode, obj)
        return self._copies[id(obj)][1]

    def of_inputs(self, graph_module: torch.fx.GraphModule, inputs: Any) -> Any:
        placeholders = graph_module.graph.find_nodes(op="placeholder")
        constants = {
            id(getattr(node.meta.get("val"), "constant", None)) for node in placeholders
        }

        def copy(tensor: torch.Tensor) -> torch.Tensor:
            if id(tensor) in constants:
                return _fake_values.fake_constant(self._mode, tensor)
            return self._copy(tensor)

        return pytree.tree_map_only(torch.Tensor, copy, inputs)

    def of_call(self, target: Any, args: Any, kwargs: Any) -> Any:
        def data(arg: Any) -> Any:
            if isinstance(arg, ProxyValue):
                return arg.data
            if self._mode and isinstance(arg, torch.ScriptObject):
                return self._object(arg)
            if not self._mode or not isinstance(arg, torch.Tensor):
                return arg
            return arg if target in _fake_values.READS_DATA else self._copy(arg)

        return torch.fx.node.map_aggregate((args, kwargs), data)


def keep_input_traits(placeholder: torch.fx.Node, arg: Any, recorded: Any) -> None:
    """Give an input's new value what its ``recorded`` one had and a snapshot lacks."""
    value = placeholder.meta["val"]
    if not isinstance(recorded, torch.Tensor):
        if value is None and arg is not None:  # A custom object, for instance.
            placeholder.meta["val"] = recorded
    elif getattr(arg, "constant", None) is not None:
        placeholder.meta["val"] = _fake_values.scratch_copy(arg)
    elif isinstance(value, torch.Tensor):
        if recorded.requires_grad and (value.is_floating_point() or value.is_complex()):
            with torch._C._DisableFuncTorch():
                value.requires_grad = True
        if isinstance(recorded, torch.nn.Parameter):
            value._is_param = True
