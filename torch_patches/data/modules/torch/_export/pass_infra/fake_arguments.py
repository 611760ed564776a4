from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._export.pass_infra.proxy_value import ProxyValue
from torch.fx.graph_module import _get_attr
from torch.fx.passes import _fake_values
from torch.utils import _pytree as pytree


# These take a literal, and need the real tensor.
_LIFTS = (torch.ops.aten.lift_fresh.default, torch.ops.aten.lift_fresh_copy.default)


def _constant(node: torch.fx.Node) -> Any:
    return getattr(node.meta.get("val"), "constant", None)


def has_real_inputs(graph_module: torch.fx.GraphModule, inputs: Any) -> bool:
    """Whether ``inputs`` are data from the caller, rather than recorded values."""
    placeholders = graph_module.graph.find_nodes(op="placeholder")
    constants = {id(_constant(node)) for node in placeholders}
    tensors = [x for x in inputs if isinstance(x, torch.Tensor)]
    return not any(map(_fake_values.is_fake, tensors)) and any(
        id(tensor) not in constants for tensor in tensors
    )


class FakeArguments:
    """The fake tensors that a pass computes with, in place of a program's own.

    They are copies, so that replaying an in-place operator changes neither real
    tensors nor recorded values. Outside a replay, arguments are used as they are.
    """

    def __init__(self) -> None:
        self._mode: Any = None
        # Holds on to each original, to keep its id from being reused.
        self._copies: dict[int, tuple[Any, Any]] = {}

    @contextmanager
    def replay(
        self, mode: Any, graph_module: torch.fx.GraphModule, inputs: Any
    ) -> Iterator[Any]:
        """Enters ``mode``, and yields the inputs on which to run ``graph_module``."""
        self._mode, self._copies = mode, {}
        try:
            inputs = self._of_inputs(graph_module, inputs)
            with (
                _fake_values.accepting_real_tensors(mode),
                _fake_values.unwind_on_error(),
                mode,
            ):
                yield inputs
        finally:
            self._mode, self._copies = None, {}  # A pass may outlive the weights.

    def _fake(self, value: Any, is_state: bool) -> Any:
        if isinstance(value, torch.ScriptObject):
            return _fake_values.fake_object(self._mode, value)
        if value.is_quantized:
            return value  # There are no quantized fake tensors.
        if not _fake_values.is_fake(value):
            if not is_state and self._mode.may_turn_const(value):
                return _fake_values.fake_scalar(self._mode, value)
            value = self._mode.from_tensor(value, static_shapes=True)
        return _fake_values.scratch_copy(value)

    def _copy(self, value: Any, is_state: bool = False) -> Any:
        if id(value) not in self._copies:
            self._copies[id(value)] = value, self._fake(value, is_state)
        return self._copies[id(value)][1]

    def _of_inputs(self, graph_module: torch.fx.GraphModule, inputs: Any) -> Any:
        """Copies the fake inputs. Callbacks see a real one as it is."""
        # Where the graph has symbols for what it read from its state, they stay so.
        nodes = graph_module.graph.nodes
        if any(node.meta.get("unbacked_bindings") for node in nodes):
            for node in graph_module.graph.find_nodes(op="get_attr"):
                value = _get_attr(graph_module, node.target)
                if isinstance(value, torch.Tensor) and _constant(node) is None:
                    self._copy(value, is_state=True)
        return pytree.tree_map_only(_fake_values.is_fake, self._copy, inputs)

    def of_call(self, target: Any, args: Any, kwargs: Any) -> Any:
        def data(arg: Any) -> Any:
            value = arg.data if isinstance(arg, ProxyValue) else arg
            if not self._mode or target in _LIFTS:
                return value
            if not isinstance(value, (torch.Tensor, torch.ScriptObject)):
                return value
            if value is not arg and _fake_values.is_fake(value):
                return value
            return self._copy(value)

        return torch.fx.node.map_aggregate((args, kwargs), data)


def record_input(tracer: Any, placeholder: torch.fx.Node, arg: Any) -> None:
    """Record an input's value, with what the old one had and a snapshot lacks."""
    recorded, constant = placeholder.meta.get("val"), _constant(placeholder)
    is_constant = isinstance(arg, torch.Tensor) and arg is constant
    tracer.set_metadata(placeholder, recorded if is_constant else arg)
    value = placeholder.meta["val"]
    if not isinstance(recorded, torch.Tensor):
        if value is None and arg is not None:  # A custom object, for instance.
            placeholder.meta["val"] = recorded
    elif is_constant:
        value.constant = constant
    elif isinstance(value, torch.Tensor):
        if recorded.requires_grad and (value.is_floating_point() or value.is_complex()):
            with torch._C._DisableFuncTorch():
                value.requires_grad = True
        if isinstance(recorded, torch.nn.Parameter):
            value._is_param = True
