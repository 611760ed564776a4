"""
Python's ``max`` and ``min`` of two values, one of which export traces.

They return the second if it compares as greater or less, and otherwise the first,
so NaN wins only if it comes first. They do not promote, so operands of two types
give a result whose type depends on their values. The graph holds the promoted type,
which is right as long as no output can tell.
"""

from typing import Any

import torch
import torch.utils._pytree as pytree
from torch import SymFloat, SymInt, Tensor
from torch._guards import detect_fake_mode
from torch._ops import HigherOrderOperator
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.fx.experimental.symbolic_shapes import statically_known_true


__all__ = ["choose", "needs_care", "refuse_types_that_depend_on_values"]

# In a node's meta: the dtype, or int, that eager may give in place of the node's.
_OTHER_TYPE = "other_type_in_eager"


def needs_care(a: object, b: object) -> bool:
    """Whether ``maximum``, ``clamp`` or ``sym_max`` may differ from Python's choice."""
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a.dtype != b.dtype or a.is_floating_point()
    if isinstance(a, Tensor):
        return isinstance(b, float) and not a.is_floating_point()
    if isinstance(b, Tensor):
        return isinstance(a, float) or (isinstance(a, int) and b.is_floating_point())
    return any(
        isinstance(whole, (int, SymInt))
        and isinstance(real, (float, SymFloat))
        and (isinstance(whole, SymInt) or isinstance(real, SymFloat))
        for whole, real in ((a, b), (b, a))
    )


def _note_other_type(result: Any, other: torch.dtype | type) -> None:
    if (mode := get_proxy_mode()) is None:
        return
    if (slot := get_proxy_slot(result, mode.tracer, None)) is not None:
        proxy = slot.proxy if isinstance(result, Tensor) else slot.force()
        proxy.node.meta[_OTHER_TYPE] = other


def _choose_tensor(a: Any, b: Any, is_max: bool) -> Tensor:
    tensors = [operand for operand in (a, b) if isinstance(operand, Tensor)]
    if any(tensor.is_floating_point() for tensor in tensors):
        result = torch.where(b > a if is_max else b < a, b, a)
    elif len(tensors) == 2:
        result = torch.maximum(a, b) if is_max else torch.minimum(a, b)
    else:
        bound = b if tensors[0] is a else a
        result = torch.clamp(tensors[0], **{"min" if is_max else "max": bound})
    for tensor in tensors:
        if tensor.dtype != result.dtype:
            _note_other_type(result, tensor.dtype)
    return result


def choose(a: Any, b: Any, is_max: bool) -> Any:
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return _choose_tensor(a, b, is_max)
    result = torch.sym_max(a, b) if is_max else torch.sym_min(a, b)
    left, right = (a, b) if is_max else (b, a)
    float_wins = left >= right if isinstance(a, (float, SymFloat)) else left < right
    if isinstance(result, SymFloat) and not statically_known_true(float_wins):
        _note_other_type(result, int)
    return result


def _types(value: object) -> list[object]:
    leaves = pytree.tree_leaves(value)
    return [v.dtype if isinstance(v, Tensor) else type(v) for v in leaves]


def _rerun(node: Node, others: dict[Node, Any]) -> Any:
    """The value of ``node`` if its operands have their other types."""
    args, kwargs = torch.fx.map_arg(
        (node.args, node.kwargs), lambda n: others.get(n, n.meta.get("val"))
    )
    args, kwargs = pytree.tree_map_only(Tensor, Tensor.detach, (args, kwargs))
    try:
        return node.target(*args, **kwargs)  # type: ignore[operator]
    except (RuntimeError, TypeError):  # Eager has no result for that type.
        return node.meta.get("val")


def _other_outputs(gm: GraphModule) -> dict[int, torch.dtype]:
    """By position, the dtype of each output that may have another one in eager."""
    others: dict[Node, Any] = {}
    for node in gm.graph.nodes:
        value = other = node.meta.get("val")
        if (kind := node.meta.pop(_OTHER_TYPE, None)) is not None:
            other = torch.sym_int(value) if kind is int else value.to(kind)
        elif isinstance(node.target, HigherOrderOperator):
            dtypes: dict[int, torch.dtype] = {}
            for operand in node.all_input_nodes:
                name = operand.target if operand.op == "get_attr" else ""
                if isinstance(subgraph := getattr(gm, name, None), GraphModule):
                    dtypes |= _other_outputs(subgraph)
            if dtypes and isinstance(value, (tuple, list)):
                other = [
                    v.to(dtypes[i]) if i in dtypes else v for i, v in enumerate(value)
                ]
        elif node.op == "call_function" and others.keys() & node.all_input_nodes:
            other = _rerun(node, others)
        if other is not value and _types(other) != _types(value):
            others[node] = other
    outputs = pytree.tree_leaves(gm.graph.output_node().args)
    return {
        position: others[output].dtype
        for position, output in enumerate(outputs)
        if isinstance(others.get(output), Tensor)
    }


def refuse_types_that_depend_on_values(gm: GraphModule) -> None:
    graphs = [m.graph for m in gm.modules() if isinstance(m, GraphModule)]
    nodes = [node for graph in graphs for node in graph.nodes]
    if not any(_OTHER_TYPE in node.meta for node in nodes):
        return
    mode = detect_fake_mode([node.meta.get("val") for node in nodes])
    env = mode.shape_env  # type: ignore[union-attr]
    with mode, env.suppress_guards(), env.ignore_fresh_unbacked_symbols():  # type: ignore[union-attr]
        others = _other_outputs(gm)
    for position, dtype in others.items():
        raise RuntimeError(
            "Cannot export max() or min() of two types, such as an integer and a "
            "float. Python returns one of the two as it is, so their values decide "
            f"whether output {position} is {dtype}, and a program has one dtype. "
            "Convert one operand to the type of the other, as in max(t.float(), 0.5), "
            "or use torch.clamp or torch.sym_max, which promote."
        )
