"""
Export from an example in which a size that was declared dynamic is 1.

Tracing takes a 1 for a constant, so it is given more. That program accepts a 1, but
nothing says that it is right there. It is returned only if its guards and its shapes
hold for the example, and if the model's own branches on those sizes change nothing.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import sympy

import torch
import torch.utils._pytree as pytree
from torch._dynamo.exc import UserError, UserErrorType
from torch.fx.experimental._model_branches import model_questions, Questions
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.solve import try_solve

from ._enlarged_example import enlarged_example, Inputs
from ._graph_at_sizes import (
    node_with_another_alias,
    node_with_another_shape,
    same_program,
    Sizes,
)
from ._input_guards import program_guards
from ._unlift import _convert_guards_code_to_fn
from .dynamic_shapes import AdditionalInputs, ShapesCollection
from .exported_program import ExportedProgram
from .graph_signature import InputKind


__all__ = ["takes_example_of_one"]

_Trace = Callable[[Questions], ExportedProgram]
# At 5, neither size - 1 nor size // 2 is a 1 that tracing would fix. The second attempt
# is for guards that 5 and 1 do not share, and for a 5 that was taken for another size.
_GROWTH, _NEAREST_GROWTH = 4, 1
_NOTE = (
    "A size that is declared dynamic is 1 in the example, and was traced with a larger "
    "value. If it is always 1, make it static. If other sizes depend on it, give an "
    "example in which it is 2 or more."
)


def _refusal(cause: str) -> UserError:
    return UserError(
        UserErrorType.CONSTRAINT_VIOLATION,
        f"Cannot export a dynamic size from an example in which it is 1: {cause}. One "
        "program cannot serve 1 and larger sizes. Export one with that size static, and "
        "one from an example in which it is 2 or more.",
    )


def _input_sizes(
    program: ExportedProgram, example: Inputs
) -> Iterator[tuple[torch.SymInt, int]]:
    placeholders = program.graph.find_nodes(op="placeholder")
    specs = zip(placeholders, program.graph_signature.input_specs)
    nodes = [node for node, spec in specs if spec.kind == InputKind.USER_INPUT]
    for node, leaf in zip(nodes, pytree.tree_leaves(example)):
        if torch.is_tensor(leaf) and not leaf.is_nested:
            for traced, given in zip(node.meta["val"].shape, leaf.shape):
                if isinstance(traced, torch.SymInt) and type(given) is int:
                    yield traced, given


def _enlarged_symbols(sizes: list[tuple[torch.SymInt, int]]) -> Sizes:
    """The symbols that have another value in the example, with that value."""
    values: Sizes = {}
    for traced, given in sizes:
        expr = traced.node.expr
        if traced.node.hint != given and len(expr.free_symbols) == 1:
            (symbol,) = expr.free_symbols
            value = sympy.Dummy(integer=True)
            equation = sympy.Eq(expr.xreplace({symbol: value}), given)
            if (solution := try_solve(equation, value)) is not None:
                values[symbol] = solution[1]
    return values


def _all_sizes(env: ShapeEnv, changed: Sizes) -> Sizes:
    hints = {**env.backed_var_to_val, **changed}
    return {symbol: env.replace(symbol).xreplace(hints) for symbol in hints}


def _check_guards(program: ExportedProgram, example: Inputs) -> None:
    guards, paths = program_guards(program)
    try:
        _convert_guards_code_to_fn(guards, paths)(*pytree.tree_leaves(example))
    except (AssertionError, ZeroDivisionError) as error:
        raise _refusal(f"the program turns down the example ({error})") from None


def _check_branches(
    program: ExportedProgram,
    trace: _Trace,
    questions: Questions,
    env: ShapeEnv,
    enlarged: Sizes,
) -> None:
    """Trace again for each choice of small sizes at which the model gets other answers."""
    places = questions.places
    for question, line in questions.places_in_subgraphs.items():
        for symbol in question.free_symbols:
            small, large = (
                question.xreplace({symbol: sympy.Integer(n)}) for n in (1, 2)
            )
            if small != large:
                raise _refusal(f"control flow asks whether a size is 1, at {line}")

    def answers(sizes: Sizes) -> dict[sympy.Basic, sympy.Basic]:
        return {question: question.xreplace(sizes) for question in places}

    general = _all_sizes(env, {})
    done: list[Sizes] = [general]
    while True:
        asked = {s for question in places for s in env.replace(question).free_symbols}
        symbols = sorted(asked & enlarged.keys(), key=str)
        choices = (
            _all_sizes(env, {symbol: enlarged[symbol] for symbol in small})
            for count in range(1, len(symbols) + 1)
            for small in itertools.combinations(symbols, count)
        )
        known = list(map(answers, done))
        sizes = next((sizes for sizes in choices if answers(sizes) not in known), None)
        if sizes is None:
            return
        changed = (q for q, answer in answers(sizes).items() if answer != known[0][q])
        lines = ", ".join(dict.fromkeys(places[question] for question in changed))
        refusal = _refusal(f"the model does something else for a 1, at {lines}")
        try:
            other = trace(Questions(questions.strict, sizes, places))
        except Exception as error:
            raise refusal from error
        small = {s: value for s, value in sizes.items() if value != general[s]}
        if not same_program(program, other, small):
            raise refusal
        done.append(sizes)


def _export_for_example(
    trace: _Trace, example: Inputs, strict: bool
) -> ExportedProgram:
    questions = Questions(strict)
    try:
        program = trace(questions)
    except Exception as error:
        error.__notes__ = [*getattr(error, "__notes__", ()), _NOTE]
        raise
    program.example_inputs = example
    _check_guards(program, example)
    input_sizes = list(_input_sizes(program, example))
    if not input_sizes:
        raise _refusal("tracing fixed it")
    env, enlarged = input_sizes[0][0].node.shape_env, _enlarged_symbols(input_sizes)
    sizes = _all_sizes(env, enlarged)
    for traced, given in input_sizes:
        if traced.node.expr.xreplace(sizes) != given:
            raise _refusal("the model relates the sizes of its inputs in another way")
    for find, difference in (
        (node_with_another_shape, "has another shape"),
        (node_with_another_alias, "gives a view, and no copy,"),
    ):
        if (node := find(program, sizes)) is not None:
            line = (
                (node.stack_trace or "").strip().rpartition("File ")[2].split("\n")[0]
            )
            raise _refusal(f"{node.target} {difference} for a 1, at {line}")
    _check_branches(program, trace, questions, env, enlarged)
    return program


def _traces_ones_itself() -> bool:
    """The first makes a symbol of a 1. The second, of draft export, runs the example."""
    return (
        torch.fx.experimental._config.backed_size_oblivious
        or torch._functorch.config.fake_tensor_propagate_real_tensors
    )


def takes_example_of_one(
    export: Callable[..., ExportedProgram],
) -> Callable[..., ExportedProgram]:
    @functools.wraps(export)
    def wrapper(
        mod: torch.nn.Module,
        args: tuple[Any, ...],
        kwargs: dict[str, Any] | None = None,
        dynamic_shapes: Any = None,
        **options: Any,
    ) -> ExportedProgram:
        from ._trace import _process_export_inputs

        larger = None
        if dynamic_shapes is not None and not _traces_ones_itself():
            inputs = _process_export_inputs(mod, args, kwargs, dynamic_shapes)
            example, (shapes, verify) = inputs[:2], inputs[3:]
            if shapes and isinstance(shapes, (dict, tuple, list)):
                larger = enlarged_example(mod, example, shapes, _GROWTH)
        if larger is None:
            return export(mod, args, kwargs, dynamic_shapes, **options)
        if isinstance(dynamic_shapes, (AdditionalInputs, ShapesCollection)):
            dynamic_shapes = shapes  # These know the tensors of the example.

        def attempt(traced: Any) -> ExportedProgram:
            def trace(questions: Questions) -> ExportedProgram:
                with model_questions(questions):
                    return export(mod, *traced, dynamic_shapes, **options)

            return _export_for_example(trace, example, options.get("strict", True))

        try:
            program = attempt(larger)
        except (RuntimeError, ValueError, IndexError) as error:
            try:
                program = attempt(
                    enlarged_example(mod, example, shapes, _NEAREST_GROWTH)
                )
            except (RuntimeError, ValueError, IndexError):
                raise error from error.__cause__
        verify(program)
        return program

    return wrapper
