"""Looks for what explains a step that fails: a guard, or a known habit."""

import inspect
import random
import re
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch_patches.checker.calls import Call, Trial
from torch_patches.checker.observe import seed_all, state_of
from torch_patches.checker.reference import Reference
from torch_patches.checker.report import Cell, listed
from torch_patches.checker.signature import size_at, user_inputs
from torch_patches.checker.source import Stack, stack_lines


def guard_notes(
    program: torch.export.ExportedProgram, call: Call, guards: dict[str, Stack]
) -> list[str]:
    """The line at which export made the first guard that `call` breaks."""
    values, shape_env = {}, None
    for leaf, traced in enumerate(user_inputs(program)):
        is_tensor = isinstance(traced, torch.Tensor)
        for dim, size in enumerate(traced.shape) if is_tensor else [(None, traced)]:
            if isinstance(size, torch.SymInt):
                # Guards speak of the symbol that the size had before they replaced it.
                values[size.node._expr] = size_at(call, (leaf, dim))
                shape_env = size.node.shape_env
    if shape_env is None:
        return []
    asserted = shape_env.deferred_runtime_asserts.get(None, [])
    facts = {str(guard.expr): guard.expr for guard in [*shape_env.guards, *asserted]}
    for text, stack in guards.items():
        if text in facts and str(facts[text].subs(values)) == "False":
            return stack_lines(stack, "the guard is from")
    return []


def likely_causes(
    reference: Reference, example: Trial, cells: dict[str, Cell]
) -> Iterator[str]:
    model, call = reference.model, example.calls[0]
    wrong = [cell.detail for cell in cells.values() if cell.verdict == "WRONG"]
    seed_all(0)
    generators = _python_generators()
    reference.run(example)
    if _python_generators() != generators:
        yield (
            "forward draws from Python's or NumPy's random numbers, and export keeps "
            "the one draw that it saw. Use torch's."
        )
    registered = state_of(model)
    if changed := [p for p in reference.start.rebound() if p not in registered]:
        yield (
            f"forward changes {listed(changed)} in Python, which a program does not "
            "repeat. Keep such state in a buffer."
        )
    for argument in sorted(
        {*re.findall(r"afterwards, (\w*args\[.*?\])", " ".join(wrong))}
    ):
        yield (
            f"forward changes {argument} in a way that the program does not repeat, as "
            f'when it grows a cache. If callers do not rely on that, waive "{argument}".'
        )
    if not reference.repeatable:
        yield (
            "the eager model gives two results for one input, state and seed. It "
            "may read a clock, an iterator or uninitialized memory."
        )
    first: dict[int, str] = {}
    for name, leaf in zip(call.names(model), call.leaves):
        if isinstance(leaf, torch.Tensor) and first.setdefault(id(leaf), name) != name:
            yield (
                f"the example passes one tensor as {first[id(leaf)]} and as {name}, so "
                "export may take them to be the same. Pass a clone."
            )
            break
    if asks := sorted(
        {type(m).__name__ for m in model.modules() if _asks_if_traced(m)}
    ):
        yield f"{listed(asks)} asks whether it is being traced, and may then act otherwise."
    if any(re.match(r"on [^:]*\.shape\[\d+\]=[01]\b", detail) for detail in wrong):
        yield (
            "export assumes that a dynamic size is not 0 or 1, where squeeze(), "
            "broadcasting and tests of the size act otherwise. If you never pass that "
            "size, give its Dim a min."
        )
    if "module" not in cells:
        return
    if any(d.startswith(f"on {t}:") for t in cells["module"].declined for d in wrong):
        yield "a step does not check the guards with which module() turns that input down."
    elif cells["module"].passes and cells.get("export", cells["module"]).passes:
        yield "module() is right, so the fault is in the later step, not in the model."


def _asks_if_traced(module: torch.nn.Module) -> bool:
    code = getattr(inspect.getattr_static(module, "forward"), "__code__", None)
    questions = {"is_exporting", "is_compiling", "is_dynamo_compiling"}
    return code is not None and not questions.isdisjoint(code.co_names)


def _python_generators() -> tuple[Any, ...]:
    numpy = sys.modules.get("numpy")
    state = numpy.random.get_state() if numpy else None
    return random.getstate(), state and (state[1].tobytes(), state[2])
