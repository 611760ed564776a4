"""Ask whether a traced program also holds at sizes that tracing ruled out."""

from collections.abc import Iterator
from typing import Any

import sympy

import torch
import torch.utils._pytree as pytree
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental._small_sizes import _MAY_COPY, _write_tells_copy_from_view
from torch.fx.experimental.symbolic_shapes import free_symbols, ShapeEnv
from torch.types import py_sym_types

from .exported_program import ExportedProgram


__all__ = [
    "Sizes",
    "node_with_another_alias",
    "node_with_another_shape",
    "same_program",
]

Sizes = dict[sympy.Symbol, sympy.Expr]

aten = torch.ops.aten
_RESHAPING_VIEWS = (
    *(aten.expand, aten.expand_as, aten.broadcast_to),
    *(aten.view, aten.reshape, aten.slice, aten.alias),
)


def _graphs(program: ExportedProgram) -> Iterator[torch.fx.Graph]:
    modules = program.graph_module.modules()
    return (module.graph for module in modules if isinstance(module, GraphModule))


def _with(value: Any, sizes: Sizes) -> Any:
    return value.node.expr.xreplace(sizes) if isinstance(value, py_sym_types) else value


def _is_idle(node: Node, sizes: Sizes) -> bool:
    """Whether the node returns its input, as ``expand`` to a batch of one does."""
    if getattr(node.target, "overloadpacket", None) not in _RESHAPING_VIEWS:
        return False
    before, after = node.args[0].meta["val"], node.meta["val"]
    shapes = [[_with(size, sizes) for size in t.shape] for t in (before, after)]
    return before.dtype == after.dtype and shapes[0] == shapes[1]


def _operations(program: ExportedProgram, sizes: Sizes) -> Iterator[str]:
    """Each node as a text without names. Arithmetic on sizes appears where it is used."""
    for graph in _graphs(program):
        names: dict[Node, object] = {}
        count = 0
        for node in graph.nodes:
            value = node.meta.get("val")
            if isinstance(value, py_sym_types) and value.node.hint is not None:
                names[node] = _with(value, sizes)
                continue
            if _is_idle(node, sizes):
                names[node] = names[node.args[0]]
                continue
            names[node] = f"%{(count := count + 1)}"
            arguments = torch.fx.map_arg((node.args, node.kwargs), names.__getitem__)
            yield f"{node.target}{arguments}"


def _same_constant(a: Any, b: Any) -> bool:
    if a is b or not (torch.is_tensor(a) and torch.is_tensor(b)):
        return a is b
    if (a.shape, a.dtype, a.device) != (b.shape, b.dtype, b.device):
        return False
    return a.is_meta or bool(((a == b) | (a.isnan() & b.isnan())).all())


def same_program(
    program: ExportedProgram, other: ExportedProgram, sizes: Sizes
) -> bool:
    """Whether at ``sizes``, and any other sizes, the two do the same."""
    return (
        program.call_spec == other.call_spec
        and set(other._guards_code) <= set(program._guards_code)
        and list(_operations(program, sizes)) == list(_operations(other, sizes))
        and program.constants.keys() == other.constants.keys()
        and all(
            _same_constant(v, other.constants[k]) for k, v in program.constants.items()
        )
    )


def _at(value: Any, sizes: Sizes) -> Any:
    if isinstance(value, py_sym_types):
        return value.node.pytype(_with(value, sizes))
    if isinstance(value, torch.Tensor):
        shape = [_at(size, sizes) for size in value.shape]
        return torch.empty(shape, dtype=value.dtype, device=value.device)
    return value


def _extents(result: Any) -> list[Any]:
    # What squeeze does to the rank is a matter for the program's guards.
    return [
        [size for size in leaf.shape if size != 1] if torch.is_tensor(leaf) else leaf
        for leaf in pytree.tree_leaves(result)
    ]


def _symbols(values: Any) -> set[sympy.Symbol]:
    leaves = pytree.tree_leaves(values)
    shapes = [leaf.shape if torch.is_tensor(leaf) else (leaf,) for leaf in leaves]
    symbolic = [s for shape in shapes for s in shape if isinstance(s, py_sym_types)]
    return set(free_symbols(symbolic))


def _has_another_shape(node: Node, sizes: Sizes) -> bool:
    inputs = torch.fx.map_arg((node.args, node.kwargs), lambda n: n.meta.get("val"))
    symbols = _symbols((inputs, node.meta["val"]))
    if not symbols or not symbols <= sizes.keys():
        return False
    if isinstance(number := node.meta["val"], torch.SymInt):
        # Inductor takes it for a constant if the ranges leave one value, as for 1 // n.
        bounds = number.node.shape_env.bound_sympy(number.node.expr)
        if bounds.is_singleton() and bounds.lower != _with(number, sizes):
            return True
    try:
        args, kwargs = pytree.tree_map(lambda value: _at(value, sizes), inputs)
        result = node.target(*args, **kwargs)
    except (RuntimeError, IndexError, ValueError, ZeroDivisionError):
        return False  # The model raises here too, or does not come here.
    try:
        traced = pytree.tree_map(lambda value: _at(value, sizes), node.meta["val"])
    except (RuntimeError, ZeroDivisionError):
        return True  # No tensor has the shape that was traced.
    return _extents(result) != _extents(traced)


def node_with_another_shape(program: ExportedProgram, sizes: Sizes) -> Node | None:
    """The first node, such as that of ``x[:2]``, whose traced shape is wrong at ``sizes``."""
    nodes = (node for graph in _graphs(program) for node in graph.nodes)
    with FakeTensorMode(shape_env=ShapeEnv()):
        for node in nodes:
            if node.op == "call_function" and node.meta.get("val") is not None:
                is_operator = isinstance(node.target, torch._ops.OpOverload)
                is_arithmetic = isinstance(node.meta["val"], py_sym_types)
                if (is_operator or is_arithmetic) and _has_another_shape(node, sizes):
                    return node
    return None


def _is_view(source: torch.Tensor, result: torch.Tensor) -> bool:
    return source.untyped_storage()._cdata == result.untyped_storage()._cdata


def node_with_another_alias(program: ExportedProgram, sizes: Sizes) -> Node | None:
    """The first copy that is a view at ``sizes``, if a write could tell them apart."""
    for graph in filter(_write_tells_copy_from_view, _graphs(program)):
        for node in graph.nodes:
            if getattr(node.target, "overloadpacket", None) not in _MAY_COPY:
                continue
            traced, *rest = torch.fx.map_arg(node.args, lambda n: n.meta["val"])
            if _symbols((traced, rest)) <= sizes.keys():
                shape, strides, rest = pytree.tree_map(
                    lambda value: _at(value, sizes),
                    ([*traced.shape], [*traced.stride()], rest),
                )
                source = torch.empty_strided(shape, strides, device="meta")
                result = node.target(source, *rest, **node.kwargs)
                if _is_view(source, result) != _is_view(traced, node.meta["val"]):
                    return node
    return None
