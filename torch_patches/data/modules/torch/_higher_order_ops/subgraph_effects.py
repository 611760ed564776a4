"""Operators with effects in the branches and loop bodies of an exported program.

Control flow takes no effect token and returns none, so a subgraph cannot use the
token of the graph around it. There, such an operator stays a plain call, as it
is before functionalization.
"""

from __future__ import annotations

import functools
import operator
from typing import Any, TYPE_CHECKING

import torch
from torch._subclasses.functional_tensor import PythonFunctionalizeAPI


if TYPE_CHECKING:
    from collections.abc import Callable


__all__ = ["NoTokens", "call_without_token", "runs_effects", "without_effect_tokens"]

_CONTROL_FLOW = ("cond", "while_loop", "while_loop_stack_output", "scan", "map_impl")


class NoTokens(dict[Any, torch.Tensor]):
    """The tokens of a FunctionalTensorMode while it is inside control flow."""


def without_effect_tokens(
    op: torch._ops.HigherOrderOperator, functionalize: Callable[..., Any]
) -> Callable[..., Any]:
    """Wraps the functionalization rule of ``op``, if that is control flow."""
    if op.name() not in _CONTROL_FLOW:
        return functionalize

    @functools.wraps(functionalize)
    def rule(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        if not (hasattr(ctx, "mode") and torch.compiler.is_exporting()):
            return functionalize(ctx, *args, **kwargs)
        tokens, ctx.mode._tokens = ctx.mode._tokens, NoTokens()
        try:
            return functionalize(ctx, *args, **kwargs)
        finally:
            ctx.mode._tokens = tokens

    return rule


def call_without_token(op: Any, args: Any, kwargs: Any) -> Any:
    ctx = PythonFunctionalizeAPI()
    result = op(*ctx.unwrap_tensors(args), **ctx.unwrap_tensors(kwargs))
    return ctx.wrap_tensors(result)


def runs_effects(node: torch.fx.Node) -> bool:
    """Whether ``node`` is control flow with an effect in one of its subgraphs."""
    from torch._higher_order_ops.effects import has_effects

    owner = node.graph.owning_module
    if owner is None or getattr(node.target, "__name__", None) not in _CONTROL_FLOW:
        return False
    attributes = [
        operator.attrgetter(str(argument.target))(owner)
        for argument in node.all_input_nodes
        if argument.op == "get_attr"
    ]
    return any(
        has_effects(inner.target)
        for attribute in attributes
        if isinstance(attribute, torch.fx.GraphModule)
        for subgraph in attribute.modules()
        if isinstance(subgraph, torch.fx.GraphModule)
        for inner in subgraph.graph.nodes
    )
