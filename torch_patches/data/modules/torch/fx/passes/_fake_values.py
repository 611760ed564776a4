"""Run a graph on fake tensors without changing what the caller holds."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch._C import _functorch
from torch._library.fake_class_registry import has_fake_class, maybe_to_fake_obj
from torch._subclasses.fake_tensor import (
    FakeTensorMode,
    is_fake,
    maybe_get_fake_mode,
    unset_fake_temporarily,
)
from torch.autograd import forward_ad
from torch.export.graph_signature import CustomObjArgument
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental import proxy_tensor
from torch.utils import _pytree as pytree


def snapshot_fake(tensor: torch.Tensor) -> torch.Tensor:
    """What to record for a fake tensor. Later in-place operators cannot change it."""
    if _functorch.is_functorch_wrapped_tensor(tensor):
        return proxy_tensor.snapshot_fake(tensor)
    # An active jvp would wrap the detached tensor at its own level.
    with torch._C._DisableFuncTorch():
        return proxy_tensor.snapshot_fake(tensor)


def fake_scalar(mode: Any, tensor: torch.Tensor) -> torch.Tensor:
    """A fake tensor that knows the one value in ``tensor``, from a copy of its own."""
    with unset_fake_temporarily(), torch._C._DisableFuncTorch():
        value = tensor.detach().clone()
    return mode.fake_tensor_converter.from_real_tensor(mode, value, make_constant=True)


def scratch_copy(tensor: torch.Tensor) -> torch.Tensor:
    """A stand-in for a fake tensor, outside autograd, that may be changed in place."""
    constant = getattr(tensor, "constant", None)
    if constant is not None and constant.numel() == 1:
        return fake_scalar(maybe_get_fake_mode(tensor), constant)
    if _functorch.is_functorch_wrapped_tensor(tensor):
        return tensor
    copy = snapshot_fake(tensor)
    # These two memos are meant to outlive a retrace.
    for memo in ("item_memo", "nested_int_memo"):
        if (value := getattr(tensor, memo, None)) is not None:
            setattr(copy, memo, value)
    return copy


def fake_object(mode: Any, obj: torch.ScriptObject) -> Any:
    """A fake TorchBind object, or ``obj`` itself if its class has no fake."""
    if has_fake_class(obj._type().qualified_name()):
        return maybe_to_fake_obj(mode, obj)
    return obj


def cannot_run(args: Iterable[Any]) -> bool:
    """Whether a call takes a custom object of which export kept only a description."""
    return any(isinstance(arg, CustomObjArgument) for arg in args)


def recorded_copy(mode: Any, value: Any) -> Any:
    """A recorded value, as fake tensors of ``mode`` that may be changed in place."""

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        if maybe_get_fake_mode(tensor) is not mode:
            tensor = mode.from_tensor(tensor, static_shapes=True)
        return scratch_copy(tensor)

    return pytree.tree_map_only(torch.Tensor, copy, value)


def _writes_in_place(target: Any) -> bool:
    if isinstance(target, torch._ops.OpOverload):
        return target._schema.is_mutable
    # A method or a function is judged by the operator of its name.
    name = str(getattr(target, "__name__", target))
    return any(
        schema.arguments[0].is_write and not schema.arguments[0].is_out
        for schema in torch._C._jit_get_schemas_for_operator(f"aten::{name}")
        if schema.arguments
    )


def _has_in_place_operator(module: torch.nn.Module) -> bool:
    graphs = (m.graph for m in module.modules() if isinstance(m, GraphModule))
    nodes = (node for graph in graphs for node in graph.nodes)
    calls = (node for node in nodes if node.op in ("call_function", "call_method"))
    return any(map(_writes_in_place, {id(n.target): n.target for n in calls}.values()))


def scratch_inputs(args: Any) -> Any:
    """Copies of the fake tensors in ``args`` that autograd treats like the originals."""
    copies: dict[int, torch.Tensor] = {}

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        # A copy could not be differentiated through the history of its original.
        if not is_fake(tensor) or not tensor.is_leaf:
            return tensor
        if id(tensor) not in copies:
            copies[id(tensor)] = scratch_copy(tensor)
            if tensor.requires_grad:
                copies[id(tensor)].requires_grad_()
        return copies[id(tensor)]

    return pytree.tree_map_only(torch.Tensor, copy, args)


def recorded_fake_mode(module: GraphModule) -> Any:
    """The fake mode of the values in a graph, or None if they name none."""
    shape_env = None
    for node in module.graph.nodes:
        for leaf in pytree.tree_leaves(node.meta.get("val")):
            if (mode := maybe_get_fake_mode(leaf)) is not None:
                return mode
            if isinstance(leaf, torch.types.py_sym_types):
                shape_env = leaf.node.shape_env
    return shape_env and FakeTensorMode(shape_env=shape_env, static_shapes=True)


@contextmanager
def accepting_real_tensors(mode: Any) -> Iterator[None]:
    previous, mode.allow_non_fake_inputs = mode.allow_non_fake_inputs, True
    try:
        yield
    finally:
        mode.allow_non_fake_inputs = previous


_LEAVE_TRANSFORM = {
    _functorch.TransformType.Vmap: _functorch._vmap_decrement_nesting,
    _functorch.TransformType.Grad: _functorch._grad_decrement_nesting,
    _functorch.TransformType.Jvp: _functorch._jvp_decrement_nesting,
    _functorch.TransformType.Functionalize: _functorch._func_decrement_nesting,
}


@contextmanager
def unwind_on_error() -> Iterator[None]:
    """Leave the vmap and jvp levels that a graph entered, if it fails inside them."""
    depth = _functorch.get_dynamic_layer_stack_depth()
    grad_enabled = torch.is_grad_enabled()
    try:
        yield
    except BaseException:
        while _functorch.get_dynamic_layer_stack_depth() > depth:
            _LEAVE_TRANSFORM[_functorch.peek_interpreter_stack().key()]()
        if forward_ad._current_level < 0:
            # A graph enters the one dual level behind forward_ad's back, and
            # there is no way to ask whether it has.
            with suppress(RuntimeError):
                torch._C._exit_dual_level(level=0)
        torch._C._set_grad_enabled(grad_enabled)
        raise


class FakeInterpreter(Interpreter):
    """Runs a graph in ``_mode``, and changes neither its attributes nor its inputs."""

    _mode: Any

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__(module)
        self._writes_in_place = False
        self._objects: dict[int, Any] = {}

    def run(self, *args: Any, **kwargs: Any) -> Any:
        self._writes_in_place = _has_in_place_operator(self.module)
        self._objects.clear()
        if self._writes_in_place:
            args = scratch_inputs(args)
        # Accepting real tensors would also hide that two fake modes are mixed.
        tensors = (*args, *self.module.parameters(), *self.module.buffers())
        mixed = any(maybe_get_fake_mode(t) not in (None, self._mode) for t in tensors)
        accepting = nullcontext() if mixed else accepting_real_tensors(self._mode)
        with accepting, unwind_on_error():
            return super().run(*args, **kwargs)

    def run_node(self, n: Node) -> Any:
        if n.op == "call_function" and cannot_run(map(self.env.get, n._input_nodes)):
            return recorded_copy(self._mode, n.meta.get("val"))
        value = super().run_node(n)
        return self._fake_attribute(value) if n.op == "get_attr" else value

    def _fake_attribute(self, value: Any) -> Any:
        if isinstance(value, torch.ScriptObject):
            if id(value) not in self._objects:
                self._objects[id(value)] = fake_object(self._mode, value)
            return self._objects[id(value)]
        # A real tensor stays real where it can, as the graph may read its data.
        if not self._writes_in_place or not isinstance(value, torch.Tensor):
            return value
        mode = self._mode
        if mode.shape_env is None and type(value) is torch.Tensor:
            # There is no symbol for the item() of a counter that has been written to.
            if not value.requires_grad and mode.may_turn_const(value):
                return self._objects.setdefault(id(value), fake_scalar(mode, value))
        return scratch_inputs(value)
