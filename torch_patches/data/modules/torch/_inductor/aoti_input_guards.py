"""Tell AOTInductor what an exported program asks of its inputs, with its guards in C++."""

import ast
import functools
import re
from typing import Any

import sympy

import torch
import torch.utils._pytree as pytree
from torch._subclasses._tensor_writes import written_nodes
from torch.export._input_guards import (
    code_and_text,
    guards_on_inputs,
    input_paths,
    name_of,
)
from torch.export._squeezed_sizes import sizes_that_must_not_be_one
from torch.export._unlift import _get_input_guards_for_graph
from torch.utils._ordered_set import OrderedSet
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from . import config
from .codegen.cpp_input_checks import assume


_DIMENSION = re.compile(r"args\[(\d+)\]\.(size|stride)\(\)\[(\d+)\]")
_OFFSET = re.compile(r"args\[(\d+)\]\.storage_offset\(\)")
_FIXED_SIZE = re.compile(r"args\[(\d+)\]\.size\(\)\[(\d+)\] == \d+")

# Numbers are doubles, so that / and ** are Python's, and nothing overflows.
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "({} + {})",
    ast.Sub: "({} - {})",
    ast.Mult: "({} * {})",
    ast.Div: "({} / {})",
    ast.FloorDiv: "checks.floor_divide({}, {})",
    ast.Mod: "checks.modulo({}, {})",
    ast.Pow: "std::pow({}, {})",
    ast.LShift: "std::ldexp({}, int({}))",
    ast.RShift: "std::floor(std::ldexp({}, -int({})))",
    ast.BitAnd: "double(int64_t({}) & int64_t({}))",
    ast.BitOr: "double(int64_t({}) | int64_t({}))",
    ast.BitXor: "double(int64_t({}) ^ int64_t({}))",
    ast.USub: "(-{})",
    ast.Not: "(!{})",
    ast.And: "({} && {})",
    ast.Or: "({} || {})",
    ast.Eq: "({} == {})",
    ast.NotEq: "({} != {})",
    ast.Lt: "({} < {})",
    ast.LtE: "({} <= {})",
    ast.Gt: "({} > {})",
    ast.GtE: "({} >= {})",
}
_MATH = "abs acos asin atan ceil cos cosh floor log2 sin sinh sqrt tan tanh trunc"
_FUNCTIONS = {
    **{(name, 1): f"std::{name}({{}})" for name in _MATH.split()},
    ("float", 1): "double({})",
    ("int", 1): "std::trunc({})",
    ("round", 1): "std::nearbyint({})",
    ("not", 1): "(!{})",
    ("pow", 2): "std::pow({}, {})",
    ("max", 2): "std::fmax({}, {})",
    ("min", 2): "std::fmin({}, {})",
}


def _cpp(node: ast.expr) -> str:
    text = ast.unparse(node)
    if match := _DIMENSION.fullmatch(text):
        return "double(in[{}].{}s[{}])".format(*match.groups())
    if match := _OFFSET.fullmatch(text):
        return f"double(checks.storage_offset({match[1]}))"
    if text in ("inf", "math.inf"):
        return "double(INFINITY)"
    match node:
        case ast.Constant(value=int() | float() as value):
            return repr(float(value))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)].format(_cpp(operand))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
            type(op) in _OPERATORS
        ):
            return _OPERATORS[type(op)].format(_cpp(left), _cpp(right))
        case ast.BoolOp(op, values):
            return functools.reduce(_OPERATORS[type(op)].format, map(_cpp, values))
        case ast.IfExp(test, body, orelse):
            return f"({_cpp(test)} ? {_cpp(body)} : {_cpp(orelse)})"
        case ast.Call(function, args, []):
            name = re.sub(r"^(math\.|torch\._?sym_)", "", ast.unparse(function))
            if name in ("max", "min"):
                return functools.reduce(_FUNCTIONS[name, 2].format, map(_cpp, args))
            if (name, len(args)) in _FUNCTIONS:
                return _FUNCTIONS[name, len(args)].format(*map(_cpp, args))
    raise NotImplementedError(text)


def _checked_ranges(
    gm: torch.fx.GraphModule, options: dict[str, Any]
) -> dict[Any, ValueRanges[Any]]:
    def is_on(name: str) -> bool:
        default = getattr(config.aot_inductor, name, True)
        return options.get(f"aot_inductor.{name}", default)

    return {
        size: ValueRanges(
            bounds.lower if is_on("check_lowerbound") else 0,
            bounds.upper if is_on("check_upperbound") else int_oo,
        )
        for size, bounds in dict(getattr(gm, "range_constraints", ())).items()
    }


def _reads_after_writes(
    graph: torch.fx.Graph, inputs: list[torch.fx.Node]
) -> list[tuple[int, int]]:
    """Compiled code writes to its inputs last, which shows if two of them are one."""

    def memory(node: torch.fx.Node) -> object:
        value = node.meta.get("val")
        has_storage = torch.is_tensor(value) and torch._C._has_storage(value)
        return value.untyped_storage()._cdata if has_storage else node

    index_of = {memory(node): index for index, node in enumerate(inputs)}

    def indices(nodes: list[torch.fx.Node]) -> list[int]:
        return [index_of[key] for key in map(memory, nodes) if key in index_of]

    written: OrderedSet[int] = OrderedSet()
    pairs: OrderedSet[tuple[int, int]] = OrderedSet()
    for node in graph.nodes:
        writes = indices(written_nodes(node))
        reads = [i for i in indices(node.all_input_nodes) if i not in writes]
        pairs.update((w, r) for w in written for r in reads if w != r)
        written.update(writes)
    return list(pairs)


def input_options(
    gm: torch.fx.GraphModule,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    options: dict[str, Any],
) -> dict[str, Any]:
    """The names and guards of the inputs, for the module() of an exported program."""
    codegen = gm.graph._codegen
    if not isinstance(codegen, torch.fx.graph._PyTreeCodeGen):
        return {}
    if "guards_code" not in gm.meta or options.get("fx_wrapper", config.fx_wrapper):
        return {}
    if pytree.tree_structure((args, kwargs)) != codegen.pytree_info.in_spec:
        return {}  # The caller reports this.
    placeholders = gm.graph.find_nodes(op="placeholder")
    all_paths = input_paths(codegen.pytree_info.orig_args, (args, kwargs))
    # Other inputs are no arguments of the compiled model.
    inputs = {
        node: path
        for node, path in zip(placeholders, all_paths)
        if isinstance(node.meta.get("val"), torch.Tensor)
    }
    nodes, paths = list(inputs), list(inputs.values())
    guards = [
        *_get_input_guards_for_graph(nodes, _checked_ranges(gm, options), paths),
        *guards_on_inputs(gm.meta["guards_code"], all_paths),
    ]
    conditions = {}
    for code, message in code_and_text(guards_on_inputs(guards, paths), paths):
        if fixed := _FIXED_SIZE.fullmatch(code):
            if isinstance(nodes[int(fixed[1])].meta["val"].size(int(fixed[2])), int):
                continue  # The package checks static sizes itself.
        try:
            condition = _cpp(ast.parse(code, mode="eval").body)
        except NotImplementedError as part:
            raise NotImplementedError(
                f"Cannot compile the guard {message}: {part} has no form in C++. "
                "Make the sizes in it static, or branch on a simpler condition."
            ) from None
        conditions[condition] = f"Guard failed: {message}"
    names = list(map(name_of, paths))
    for written, read in _reads_after_writes(gm.graph, nodes):
        conditions[f"checks.are_apart({written}, {read})"] = (
            f"Input {names[read]} shares memory with {names[written]}, which the model "
            "writes to before it reads the other. Pass a clone."
        )
    # Unlike a graph, compiled code gives each output the rank that it was traced with.
    for size in sizes_that_must_not_be_one(gm):
        assume(size.node.shape_env, sympy.Ne(size.node.expr, 1))
    return {
        "aot_inductor.input_names": names,
        "aot_inductor.input_guards": conditions,
    }


def _overlaps(tensor: torch.Tensor) -> bool:
    extent = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape)):
        if size > 1 and stride < extent:
            return tensor.numel() != 0
        extent += (size - 1) * stride
    return False


def spread_overlapping_inputs(gm: torch.fx.GraphModule, examples: list[Any]) -> None:
    """No input can be copied into the strides of an expanded example, so use dense ones."""
    placeholders = gm.graph.find_nodes(op="placeholder")
    for index, (node, example) in enumerate(zip(placeholders, examples)):
        if (
            type(example) is torch.Tensor
            and example.layout == torch.strided
            and _overlaps(example)
        ):
            examples[index] = example.contiguous()
            if "val" in node.meta:
                node.meta["val"] = node.meta["val"].new_empty(node.meta["val"].shape)
