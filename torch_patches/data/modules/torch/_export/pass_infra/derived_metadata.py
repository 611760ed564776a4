"""Metadata that follows from a node's value, and so cannot simply be inherited."""

from typing import Any

import sympy

import torch
from torch.export.exported_program import _get_shape_env
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import (
    free_unbacked_symbols,
    resolve_unbacked_bindings,
)
from torch.fx.node import map_aggregate
from torch.fx.passes.shape_prop import _extract_tensor_metadata, TensorMetadata
from torch.utils import _pytree as pytree


def _exprs(sizes: Any) -> list[Any]:
    # Comparing the SymInts themselves could add guards.
    return [s.node.expr if isinstance(s, torch.SymInt) else s for s in sizes]


def _describes(tensor_meta: Any, value: Any) -> bool:
    return (
        isinstance(tensor_meta, TensorMetadata)
        and isinstance(value, torch.Tensor)
        and tensor_meta.dtype == value.dtype
        and _exprs(tensor_meta.shape) == _exprs(value.shape)
        and (
            value.layout != torch.strided
            or _exprs(tensor_meta.stride) == _exprs(value.stride())
        )
    )


def _tensor_meta(value: Any) -> TensorMetadata | None:
    return _extract_tensor_metadata(value) if isinstance(value, torch.Tensor) else None


def inherit_metadata(node: Node, meta: dict[str, Any]) -> None:
    """Give a new node ``meta``, except what only held for the node it came from."""
    for key, value in meta.items():
        if key == "unbacked_bindings" or (
            key == "eager_input_vals" and key in node.meta
        ):
            continue
        node.meta[key] = value


def derive_metadata(node: Node, shape_env: Any) -> None:
    meta, value = node.meta, node.meta.get("val")
    if bindings := meta.pop("unbacked_bindings", None):
        meta["unbacked_bindings"] = resolve_unbacked_bindings(shape_env, bindings)
    if value is None:
        return
    if "example_value" in meta:
        meta["example_value"] = value
    tensor_meta = meta.get("tensor_meta")
    if tensor_meta is not None and not _describes(tensor_meta, value):
        meta["tensor_meta"] = map_aggregate(value, _tensor_meta)


def _symbols_in_use(graph_module: GraphModule) -> set[sympy.Symbol]:
    symbols: set[sympy.Symbol] = set()
    for module in graph_module.modules():
        for node in module.graph.nodes if isinstance(module, GraphModule) else ():
            for leaf in pytree.tree_leaves(node.meta.get("val")):
                for size in leaf.shape if isinstance(leaf, torch.Tensor) else (leaf,):
                    if isinstance(size, torch.types.py_sym_types):
                        symbols |= size.node.expr.free_symbols
    return symbols


def constraints_after_pass(gm: GraphModule, before: dict[Any, Any]) -> dict[Any, Any]:
    """The range constraints that a program had, and those of the sizes it gained."""
    if (shape_env := _get_shape_env(gm)) is None:
        return {}
    replaced = shape_env.replacements
    # Export also lists the unbacked symbols that an assertion has fixed.
    kept = (s for s in before if s not in replaced or free_unbacked_symbols(s))
    gained = _symbols_in_use(gm).difference(before, replaced)
    ranges = {s: bounds for s, bounds in shape_env.var_to_range.items() if s in gained}
    return {s: before[s] for s in kept} | ranges
