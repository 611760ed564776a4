"""Write the checks that an AOTInductor model makes on the inputs of each call."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import sympy

from torch.utils._ordered_set import OrderedSet
from torch.utils._sympy.functions import FloorDiv

from .. import config, ir
from ..virtualized import V
from .cpp_utils import cexpr


_HEADER = Path(__file__).parent / "aoti_runtime" / "input_checks.h"
_SHIM_DEVICES = ("cpu", "cuda", "meta", "mps", "mtia", "xpu")
_assumed: WeakKeyDictionary[Any, OrderedSet[sympy.Basic]] = WeakKeyDictionary()


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _braces(exprs: list[sympy.Expr]) -> str:
    return "{" + ", ".join(f"int64_t({cexpr(expr)})" for expr in exprs) + "}"


class _Input:
    def __init__(self, index: int, name: str, buffer: str, tensor: ir.IRNode) -> None:
        self.index, self.name = index, name
        self.tensor = tensor
        simplify = V.graph.sizevars.simplify
        self.sizes = [simplify(sympy.sympify(size)) for size in tensor.get_size()]
        self.strides = [simplify(sympy.sympify(step)) for step in tensor.get_stride()]
        self.is_written = (
            buffer in V.graph.mutated_inputs or buffer in V.graph.mutated_buffers
        )

    def expect_tensor(self) -> str:
        dtype = str(self.tensor.get_dtype()).removeprefix("torch.")
        device = self.tensor.get_device_or_error().type
        shape = ", ".join(str(size) if size.is_number else "*" for size in self.sizes)
        shim_device = device if device in _SHIM_DEVICES else "privateuse1"
        return (
            f"checks.expect_tensor({self.index}, {_literal(self.name)}, "
            f"aoti_torch_dtype_{dtype}(), aoti_torch_device_type_{shim_device}(), "
            f'{len(self.sizes)}, "{dtype}[{shape}] on {device}");'
        )


class _Symbols:
    """Declares the symbols of the inputs, and knows what a user would call each."""

    def __init__(self) -> None:
        self.names: dict[sympy.Symbol, sympy.Expr] = {}

    def declare_sizes(self, inputs: list[_Input]) -> Iterator[str]:
        sizes = [(x, *item) for x in inputs for item in enumerate(x.sizes)]
        # Plain sizes come first; a derived one is a * symbol + b.
        for x, dim, size in sorted(sizes, key=lambda item: not item[2].is_Symbol):
            unknown = size.free_symbols - self.names.keys()
            if len(unknown) != 1:
                continue
            (symbol,) = unknown
            offset, term = size.as_independent(symbol, as_Add=True)
            factor, rest = term.as_coeff_Mul()
            if rest == symbol:
                value, name = (
                    FloorDiv(sympy.Symbol(text, integer=True) - offset, factor)
                    for text in (f"in[{x.index}].sizes[{dim}]", f"{x.name}.size({dim})")
                )
                self.names[symbol] = name
                yield f"[[maybe_unused]] const int64_t {symbol} = {cexpr(value)};"

    def declare_strides(self, x: _Input) -> Iterator[str]:
        """A stride that is a symbol is the caller's, unless elements would overlap."""
        hints = V.graph.sizevars.shape_env.backed_var_to_val
        order = sorted(range(len(x.sizes)), key=lambda d: x.strides[d].xreplace(hints))
        extent = sympy.S.One
        for dim in order:
            stride = x.strides[dim]
            if stride.is_Symbol and stride not in self.names:
                self.names[stride] = sympy.Symbol(f"{x.name}.stride({dim})")
                given = f"in[{x.index}].strides[{dim}]"
                least = cexpr(extent)
                yield f"const int64_t {stride} = std::max<int64_t>({given}, {least});"
            extent += (x.sizes[dim] - 1) * stride

    def knows(self, expr: sympy.Basic) -> bool:
        return expr.free_symbols <= self.names.keys()


def assume(shape_env: Any, fact: sympy.Basic) -> None:
    """The code that is being generated is wrong for sizes that break this relation."""
    _assumed.setdefault(shape_env, OrderedSet()).add(fact)


def assume_order(sizevars: Any, left: Any, right: Any) -> None:
    for order in sympy.Le(left, right), sympy.Le(right, left):
        fact = order.xreplace(sizevars.inv_precomputed_replacements)
        if fact.xreplace(sizevars.shape_env.backed_var_to_val) is sympy.true:
            return assume(sizevars.shape_env, fact)


def _assumptions(symbols: _Symbols) -> Iterator[str]:
    """Inductor's other guards only choose between ways that serve any size."""
    shape_env = V.graph.sizevars.shape_env
    guards = (guard.expr for guard in shape_env.guards)
    facts = [*(g for g in guards if g.is_Equality), *_assumed.get(shape_env, ())]
    for fact in OrderedSet(map(shape_env.replace, facts)):
        if isinstance(fact, sympy.Rel) and symbols.knows(fact):
            left, right = (side.xreplace(symbols.names) for side in fact.args)
            relation = f"{left} {fact.rel_op} {right}"
            message = f"Guard failed: the model was compiled for {relation}"
            yield f"checks.expect({cexpr(fact)}, {_literal(message)});"


def _checks(inputs: list[_Input]) -> Iterator[str]:
    symbols = _Symbols()
    yield from (x.expect_tensor() for x in inputs)
    yield from symbols.declare_sizes(inputs)
    guards = [
        ("strides[" in condition, f"checks.expect({condition}, {_literal(message)});")
        for condition, message in config.aot_inductor.input_guards.items()
    ]
    yield from (line for on_strides, line in guards if not on_strides)
    for x in inputs:
        yield f"checks.expect_sizes({x.index}, {_braces(x.sizes)});"
    for x in inputs:
        yield from symbols.declare_strides(x)
        is_written = str(x.is_written).lower()
        yield f"checks.give_strides({x.index}, {_braces(x.strides)}, {is_written});"
    yield from (line for on_strides, line in guards if on_strides)
    yield from _assumptions(symbols)


def with_input_checks(wrapper: Any, run_impl: str) -> str:
    """Adds the checks to the opening of ``run_impl``, and defines them before it."""
    names = config.aot_inductor.input_names
    if len(names) != len(V.graph.graph_inputs):  # as when a subclass was flattened
        names = [f"input_handles[{i}]" for i in range(len(V.graph.graph_inputs))]
    inputs = [
        _Input(index, names[index], buffer, tensor)
        for index, (buffer, tensor) in enumerate(V.graph.graph_inputs.items())
    ]
    lines = [
        _HEADER.read_text(),
        "static void check_inputs(InputChecks& checks, CheckedInput* in) {",
        *(f"    {line}" for line in _checks(inputs)),
        "}",
        run_impl,
    ]
    if wrapper.device in ("cuda", "xpu"):  # A copy must be made on the model's stream.
        guard = wrapper.device_codegen.cpp_aoti_stream_guard()
        lines.append(f"{guard} input_stream_guard(stream, this->device_idx_);")
    lines.append(
        f"InputChecks input_checks(input_handles, {len(inputs)}, check_inputs);\n"
    )
    return "\n".join(lines)
