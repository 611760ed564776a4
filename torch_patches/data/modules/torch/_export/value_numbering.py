"""Numbers the values in graphs, so that equal numbers mean equal elements."""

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


__all__ = ["Cell", "Run", "Value"]

_COPIES = {"alias", "clone", "contiguous", "copy_", "detach", "detach_", *CASTS}
_RESHAPES = {"flatten", "reshape", "squeeze", "unsqueeze", "view", "view_as"}
_FILLS = {"zeros": 0, "zero_": 0, "ones": 1, "empty": "", "full": None, "fill_": None}
_IDEMPOTENT = {"abs", "clamp", "masked_fill", "relu", "tril", "triu"}


def _hint(val: Any) -> Any:
    """A symbol's value in this trace, or None if it depends on data."""
    is_symbol = isinstance(val, (torch.SymInt, torch.SymFloat, torch.SymBool))
    return val.node.hint if is_symbol else val


def _is_known(node: Node) -> bool:
    return isinstance(_hint(node.meta.get("val")), (int, float))


def _shape(val: Any) -> tuple[Any, ...]:
    return tuple(dropwhile(lambda n: n == 1, map(_hint, getattr(val, "shape", ()))))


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


class Run:
    """Runs graphs on cells. Runs that share ``numbers`` can be compared."""

    def __init__(self, numbers: dict[object, int]) -> None:
        self.numbers, self.draws, self.used = numbers, Counter[object](), set[int]()
        # The call that each size comes from. That counts where a size is computed with,
        # and with ``extents`` also where it is only the length of a tensor.
        self.call_of, self.extents = dict[object, int](), True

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

    def _compute(self, node: Node, values: dict[Node, Value]) -> Value:
        name, val, args = op_name(node), node.meta.get("val"), node.args
        tags = getattr(node.target, "tags", ())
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
            if kept.shape == _shape(source.meta["val"]):
                return kept._replace(shape=_shape(val))
        self.used.update(v.number for v in values.values())
        is_pointwise = torch.Tag.pointwise in tags and torch.is_tensor(val)
        operands = [
            values[a]
            if is_pointwise and isinstance(a, Node) and a in values
            else self.operand(a, values, is_pointwise or name == "linspace")
            for a in (*args, *node.kwargs.values())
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
            # What the view makes of its base says which elements are written.
            key = base.read(), cell.derive(base.value), value
            self._write(base, self.value(key, base.like, max(v.call for v in key)))
            cell.source = base.value
        cell.value = value

    def _call(self, gm: GraphModule, node: Node, cells: dict[Node, Any]) -> Any:
        inputs, val = node.all_input_nodes, node.meta.get("val")
        if op_name(node) in ("wrap_with_set_grad_enabled", "wrap_with_autocast"):
            body, *operands = (arg for arg in node.args if isinstance(arg, Node))
            return self.run(gm.get_submodule(body.target), [cells[n] for n in operands])
        if node.target is operator.getitem and not isinstance(cells[inputs[0]], Cell):
            return cells[inputs[0]][node.args[1]]
        values = {n: cells[n].read() for n in inputs if not _is_known(n)}
        for index, n in enumerate(written_nodes(node)):
            v = self._compute(node, values)
            is_result = torch.is_tensor(val) and storages(n) == storages(node)
            other = self.value((v, index), n.meta["val"], v.call)
            self._write(cells[n], v if is_result else other)
        base = next((n for n in values if storages(n) & storages(node)), None)
        if base is None:
            return Cell(self._compute(node, values), val)
        if [*map(_hint, layout(base.meta["val"]))] == [*map(_hint, layout(val))]:
            return cells[base]
        return Cell(lambda v: self._compute(node, values | {base: v}), val, cells[base])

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
                leaves = torch.utils._pytree.tree_leaves(results)
                key = tuple(r.read() if isinstance(r, Cell) else r for r in leaves)
                cells[node] = Cell(self.value(key), None)
        return map_arg(gm.graph.output_node().args[0], cells.__getitem__)
