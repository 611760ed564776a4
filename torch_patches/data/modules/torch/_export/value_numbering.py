"""Numbers the values in graphs, so that equal numbers mean equal elements."""

import math
import operator
from collections import Counter
from itertools import dropwhile, zip_longest
from typing import Any, NamedTuple

import torch
from torch._export.state_assignments import CASTS, layout, op_name, storages
from torch._subclasses._tensor_writes import written_nodes
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves


__all__ = ["Cell", "Run", "Value"]

_COPIES = {"alias", "clone", "contiguous", "copy_", "detach", "detach_", *CASTS}
_RESHAPES = {"flatten", "reshape", "squeeze", "unsqueeze", "view", "view_as"}
_FILLS = {"zeros": 0, "zero_": 0, "ones": 1, "empty": "", "full": None, "fill_": None}
_IDEMPOTENT = {"abs", "clamp", "masked_fill", "relu", "tril", "triu"}
_POINTWISE = {"and", "complex", "floor_divide", "masked_fill", "or", "polar", "where"}
# Longer operands only add elements to the results of these, and of the next if the
# result has all their dynamic sizes.
_EXTENDING = {"arange", "embedding", "expand", "eye", "gather", "index_select"}
_ALONG_STATIC_DIMS = {
    *("bmm", "cat", "concat", "cumsum", "einsum", "linear", "matmul", "mm", "numpy_T"),
    *("outer", "permute", "repeat", "repeat_interleave", "select", "slice", "stack"),
    *("t", "transpose", "tril", "triu", "view_as_complex", "view_as_real"),
}


def _hint(val: Any) -> Any:
    """A symbol's value in this trace, or None if it depends on data."""
    if not isinstance(val, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return val
    expr = val.node.expr.xreplace(val.node.shape_env.backed_var_to_val)
    return None if free_symbols(expr) else val.node.pytype(expr)


def _is_known(node: Node) -> bool:
    return isinstance(_hint(node.meta.get("val")), (int, float))


def _shape(val: Any) -> tuple[Any, ...]:
    return tuple(dropwhile(lambda n: n == 1, map(_hint, getattr(val, "shape", ()))))


def _axes(node: Any) -> list[tuple[str, str]]:
    """Each dynamic size, and the product of the sizes before it."""
    shape = getattr(node.meta.get("val"), "shape", ())
    dynamic = (i for i, n in enumerate(shape) if free_symbols(n))
    return [(str(shape[i]), str(math.prod(shape[:i]))) for i in dynamic]


def _extends(node: Any, name: str) -> bool:
    """Whether each element of the result is the same at any dynamic sizes."""
    if name in ("narrow", "slice"):
        start = map_arg([*node.args, 0, 0][2] or 0, lambda n: _hint(n.meta["val"]))
        if isinstance(start, int) and start >= 0:
            return True
    if name in _RESHAPES:
        return _axes(node.args[0]) == _axes(node)
    if name not in _ALONG_STATIC_DIMS:
        return name in _EXTENDING
    operands = [a for a in tree_leaves(node.args) if isinstance(a, Node)]
    operands = operands[:1] if name in ("cat", "concat", "stack") else operands
    sizes = sorted(n for operand in operands for n, _ in _axes(operand))
    return sizes == sorted(n for n, _ in _axes(node))


def _returns_self(node: Any) -> bool:
    if not torch.is_tensor(val := node.meta.get("val")):
        return False
    if op_name(node) != "to":
        return op_name(node).endswith("_") and written_nodes(node) == [*node.args[:1]]
    source = node.args[0].meta["val"]
    may_copy = len(node.args) > 2 or node.kwargs.keys() & {"copy", "memory_format"}
    return not may_copy and (source.dtype, source.device) == (val.dtype, val.device)


class Value(NamedTuple):
    """Elements, with the shape and dtype that they had before any broadcast or widening."""

    number: int
    shape: tuple[Any, ...]
    dtype: Any
    call: int  # the latest whose inputs they depend on


class Cell:
    """A tensor, which may be written to. A view has a function of its base's value."""

    def __init__(self, value: Any, like: Any, base: "Cell | None" = None) -> None:
        self.like, self.base, self.derive = like, base, value
        self.source = base.read() if base else None
        self.value: Value = value(self.source) if base else value

    def read(self) -> Value:
        if self.base and (source := self.base.read()) != self.source:
            self.source, self.value = source, self.derive(source)
        return self.value


def _read(result: Any) -> Any:
    return result.read() if isinstance(result, Cell) else result


class Run:
    """Runs graphs on cells. Runs that share ``numbers`` can be compared."""

    def __init__(self, numbers: dict[object, int]) -> None:
        self.numbers, self.draws, self.used = numbers, Counter[object](), set[int]()
        # The call that each size comes from. That counts where a size is computed with,
        # and with ``extents`` also as a length, which the current operator may depend on.
        self.call_of, self.extents = dict[object, int](), True
        # What a part of a tensor was overwritten with, and what the tensor was before.
        self.parts, self.beneath = dict[object, Value](), dict[object, Value]()

    def value(self, key: object, like: Any = None, call: int = 0) -> Value:
        number = self.numbers.setdefault(key, len(self.numbers))
        return Value(number, _shape(like), getattr(like, "dtype", None), call)

    def form(self, val: Any, is_element: bool = False) -> Any:
        """All but the elements."""
        if not torch.is_tensor(val) and _hint(val) is val:
            return None if isinstance(val, (list, tuple)) else (repr(val), frozenset())
        symbols = free_symbols(getattr(val, "shape", val))
        calls = {self.call_of.get(s) for s in symbols if self.extents or is_element}
        if torch.is_tensor(val):
            return tuple(map(_hint, val.shape)), frozenset(calls) - {None}, val.dtype
        return repr(_hint(val)), frozenset(calls) - {None}

    def operand(self, arg: Any, values: Any, is_element: bool = False) -> object:
        if isinstance(arg, (list, tuple)):
            return tuple(self.operand(item, values) for item in arg)
        if isinstance(arg, Node) and not _is_known(arg):
            return values[arg], self.form(arg.meta.get("val"))
        return self.form(arg.meta["val"] if isinstance(arg, Node) else arg, is_element)

    def _compute(self, node: Any, values: dict[Node, Value]) -> Value:
        name, val, args = op_name(node), node.meta.get("val"), node.args
        tags = getattr(node.target, "tags", ())
        self.extents = not _extends(node, name.rstrip("_"))
        if name in ("narrow", "slice") and not any(args[2:3]):
            if _shape(val) == _shape(args[0].meta["val"]) and None not in _shape(val):
                return values[args[0]]
            args = (*args[:2], 0, *args[3:])  # not None
        if name in ("max", "mean", "min", "sum") and len(args) == 1:
            name = name if _shape(args[0].meta["val"]) else "clone"
        if (kind := name.removeprefix("new_").removesuffix("_like")) in _FILLS:
            fill = args[-1] if _FILLS[kind] is None else _FILLS[kind]
            element = self.value(self.operand(fill, values, is_element=True))
            return element._replace(dtype=val.dtype)
        if name in _COPIES | _RESHAPES and (source := args[name == "copy_"]) in values:
            kept = values[source]
            if torch.promote_types(kept.dtype or val.dtype, val.dtype) != val.dtype:
                cast = self.value((kept.number, val.dtype), val, kept.call)
                kept = cast._replace(shape=kept.shape)
            if name in _COPIES or not kept.shape:
                return kept
            if kept.shape == _shape(source.meta["val"]) and not self.extents:
                return kept._replace(shape=_shape(val))
        self.used.update(v.number for v in values.values())
        is_pointwise = torch.Tag.pointwise in tags or name.strip("_") in _POINTWISE
        is_pointwise = is_pointwise and torch.is_tensor(val)
        end = {"arange": min(len(args) - 1, 1), "narrow": 3, "slice": 3}.get(name)
        operands = [
            values[a]
            if is_pointwise and isinstance(a, Node) and a in values
            else self.operand(a, values, is_element=i != end and name != "eye")
            for i, a in enumerate((*args, *node.kwargs.values()))
        ]
        form = val.dtype if is_pointwise else self.form(val)
        key: Any = (node.target, tuple(node.kwargs), form, *operands)
        if torch.Tag.nondeterministic_seeded in tags and "attention" not in name:
            self.draws[key] += args[-1] is not False  # as for dropout in eval mode
            key = key, self.draws[key]
        result = self.value(key, val, max((v.call for v in values.values()), default=0))
        if is_pointwise:
            sizes = zip_longest(*(v.shape[::-1] for v in values.values()), fillvalue=1)
            shape = tuple(next((n for n in column if n != 1), 1) for column in sizes)
            result = result._replace(shape=shape[::-1])
        if name.rstrip("_") in _IDEMPOTENT:
            again = result if is_pointwise else (result, form)
            self.numbers.setdefault((*key[:3], again, *key[4:]), result.number)
        return result

    def _write(self, cell: Cell, value: Value) -> None:
        if base := cell.base:
            # What the view makes of any base says which elements are written.
            whole, shape = (getattr(c.like, "shape", ()) for c in (base, cell))
            sizes = [self.form(n, True) for n in shape if str(n) not in map(str, whole)]
            part = cell.derive(self.value("any", base.like)), *sizes
            before = self.beneath.get((base.read(), part), base.value)
            call = max(before.call, part[0].call, value.call)
            self._write(base, self.value((before, part, value), base.like, call))
            self.beneath[base.value, part] = before
            self.parts[cell.derive(base.value), self.form(cell.like, True)] = value
            cell.source = base.value
        cell.value = value

    def _call(self, gm: GraphModule, node: Any, cells: dict[Node, Any]) -> Any:
        inputs, val = node.all_input_nodes, node.meta.get("val")
        if op_name(node) in ("wrap_with_set_grad_enabled", "wrap_with_autocast"):
            body, *operands = (arg for arg in node.args if isinstance(arg, Node))
            return self.run(gm.get_submodule(body.target), [cells[n] for n in operands])
        if node.target is operator.getitem and not isinstance(cells[inputs[0]], Cell):
            return cells[inputs[0]][node.args[1]]
        values = {n: cells[n].read() for n in inputs if not _is_known(n)}
        if op_name(node) == "cond":  # Dynamo orders its operands by their names.
            key = [self.operand(node.args[0], values, is_element=True)]
            operands = [
                values.get(n) or self.value(self.operand(n, values, True))
                for n in node.args[3]
            ]
            for body in node.args[1:3]:
                given = [Cell(value, None) for value in operands]
                key += map(_read, self.run(gm.get_submodule(body.target), given))
            call = max(v.call for v in values.values())
            return [Cell(self.value((i, *key), v, call), v) for i, v in enumerate(val)]
        out = node.kwargs.get("out")
        if out in inputs and out not in tree_leaves(node.args):
            values[out] = self.value("any")
        # State that forward reached through a container has new memory in each node.
        if _returns_self(node) and not storages(node.args[0]) & storages(node):
            if written_nodes(node):
                self._write(cells[node.args[0]], self._compute(node, values))
            return cells[node.args[0]]
        for index, n in enumerate(written_nodes(node)):
            v = self._compute(node, values)
            is_result = torch.is_tensor(val) and storages(n) == storages(node)
            other = self.value((v, index), n.meta["val"], v.call)
            self._write(cells[n], v if is_result else other)
        base = next((n for n in values if storages(n) & storages(node)), None)
        if base is None:
            return Cell(self._compute(node, values), val)
        if str(layout(base.meta["val"])) == str(layout(val)):
            return cells[base]

        def derive(source: Value) -> Value:
            view = self._compute(node, values | {base: source})
            return self.parts.get((view, self.form(val, True)), view)

        return Cell(derive, val, cells[base])

    def run(self, gm: GraphModule, inputs: list[Cell] | None = None) -> Any:
        """Without ``inputs``, what a branch or a loop body makes of any operands."""
        cells: dict[Node, Any] = {}
        for index, node in enumerate(gm.graph.nodes):
            if node.op == "placeholder":
                val = node.meta.get("val")
                anything = Cell(self.value(index, val), val)
                cells[node] = inputs[index] if inputs else anything
            elif node.op == "call_function":
                cells[node] = self._call(gm, node, cells)
            elif node.op == "get_attr":
                body = getattr(gm, node.target)
                results = self.run(body) if isinstance(body, GraphModule) else ()
                key = tuple(map(_read, tree_leaves(results)))
                cells[node] = Cell(self.value(key), None)
        return map_arg(gm.graph.output_node().args[0], cells.__getitem__)
