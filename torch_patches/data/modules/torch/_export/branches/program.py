"""Exports the joined paths in place of the model's forward."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, TYPE_CHECKING

import torch
import torch.utils._pytree as pytree
from torch._export.utils import apply_runtime_assertion_pass
from torch.fx.experimental._small_sizes import _facts
from torch.fx.experimental.proxy_tensor import is_sym_node


if TYPE_CHECKING:
    from collections.abc import Callable

    from torch._export.branches.join import Join


__all__ = ["export_joined"]


class _StandIn(torch.nn.Module):
    """Has the state of ``model``, without its hooks, which the paths have recorded."""

    def __init__(self, model: torch.nn.Module, join: Join, traces: list[Any]) -> None:
        super().__init__()
        self._parameters, self._buffers = model._parameters, model._buffers
        self._modules = model._modules
        state = [t for _, t in model.named_parameters(remove_duplicate=False)]
        state += [t for _, t in model.named_buffers(remove_duplicate=False)]

        def forward(*args: Any, **kwargs: Any) -> Any:
            for shape_env in traces:
                _repeat_guards(shape_env)
            outputs = join([*state, *pytree.tree_leaves((args, kwargs))])
            return pytree.tree_unflatten(outputs, join.paths[0].artifact.out_spec)

        self.forward = forward


def _repeat_guards(traced: Any) -> None:
    """What a path's Python assumed of dynamic sizes left no node to replay."""
    shape_env = torch._guards.detect_fake_mode().shape_env
    for guard in traced.guards:
        shape_env.evaluate_expr(guard.expr)
    for assertion in traced.deferred_runtime_asserts.get(None, ()):
        shape_env.guard_or_defer_runtime_assert(assertion.expr, assertion.msg)
    _facts(shape_env).of_branches |= _facts(traced).of_branches
    _facts(shape_env).unguarded |= _facts(traced).unguarded


def export_joined(
    export: Callable[..., Any], options: Any, join: Join, traces: list[Any]
) -> Any:
    """``traces`` are the shape environments whose guards the program takes on."""

    def to_aten(*args: Any, transform: Any, **kwargs: Any) -> Any:
        check_guards = kwargs.pop("produce_guards_callback")

        def replaying(trace: Callable[..., Any]) -> Callable[..., Any]:
            def run(stack: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
                stand_in = _StandIn(model, join, traces)
                return transform(trace)(stack, stand_in, *args, **kwargs)

            return run

        def finish(gm: torch.fx.GraphModule) -> None:
            for module in gm.modules():
                if isinstance(module, torch.fx.GraphModule):
                    _finish_graph(module, is_root=module is gm)
            check_guards(gm)

        return options["_to_aten_func"](
            *args, transform=replaying, produce_guards_callback=finish, **kwargs
        )

    artifact = export(**options | {"_to_aten_func": to_aten})
    artifact.module_call_specs.update(join.paths[0].artifact.module_call_specs)
    return artifact


def _finish_graph(gm: torch.fx.GraphModule, is_root: bool) -> None:
    is_condition = isinstance(gm.graph.output_node().args[0], torch.fx.Node)
    if not (is_root or is_condition):  # as Dynamo does for the sides of torch.cond
        apply_runtime_assertion_pass(gm, SimpleNamespace())
        gm.graph.eliminate_dead_code(
            lambda n: n.op != "call_function" or not is_sym_node(n)
        )
        gm.recompile()
    for node in gm.graph.nodes:
        node.meta.pop("from_node", None)
        if is_root and (stack := node.meta.get("nn_module_stack")):
            # Each of the two traces has put this before the keys.
            keys = (key.replace("L__self__" * 2, "L__self__") for key in stack)
            node.meta["nn_module_stack"] = dict(zip(keys, stack.values()))
