"""
Find the inputs of a program in the code of its guards.

A guard names an input as its tracer saw it: ``L['x']['key']``, ``L['args'][1]``,
``L['kwargs']['mask']`` or ``L['flat_args'][2]``. A key is written as its repr, so a
guard need not be valid Python until its inputs are replaced.
"""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch.utils._pytree as pytree
from torch._export.non_strict_utils import _enable_graph_inputs_of_type_nn_module
from torch._guards import detect_fake_mode

from .exported_program import ExportedProgram
from .graph_signature import InputKind


__all__ = [
    "code_and_text",
    "example_or_traced_inputs",
    "guards_on_inputs",
    "input_paths",
    "name_of",
    "program_guards",
]

_ITEM_OF_ARGUMENT = re.compile(r"L\['(\w+)'\]\[(?:(\d+)|'(\w+)')\]")

Inputs = tuple[tuple[Any, ...], dict[str, Any]]


def _source_of(path: pytree.KeyPath) -> str:
    return "L" + pytree.keystr(path)


def name_of(path: pytree.KeyPath) -> str:
    """As valid Python: a key whose repr is none, as an enum's, is quoted."""
    return (
        path[0].key
        + "".join(  # type: ignore[attr-defined]
            f"[{str(entry.key)!r}]"
            if isinstance(entry, pytree.MappingKey) and "<" in repr(entry.key)
            else str(entry)
            for entry in path[1:]
        )
    )


def input_paths(names: Sequence[str], inputs: Inputs) -> list[pytree.KeyPath]:
    """The path of each flat input, which starts with the name of its argument."""
    args, kwargs = inputs
    arguments = dict(zip(names, args))
    arguments.update((name, kwargs[name]) for name in names[len(args) :])
    return [path for path, _ in pytree.tree_leaves_with_path(arguments)]


def _guards_by_path(
    guards: Sequence[str], paths: Sequence[pytree.KeyPath]
) -> list[str]:
    """Name the items of variadic arguments as ``paths`` do, as arguments themselves."""
    names = {path[0].key for path in paths}  # type: ignore[attr-defined]

    def rename(match: re.Match[str]) -> str:
        variadic, index, keyword = match.groups()
        if variadic in names:
            return match[0]
        if variadic == "flat_args" and index and int(index) < len(paths):
            return _source_of(paths[int(index)])
        name = keyword or f"{variadic}_{index}"
        return f"L[{name!r}]" if name in names else match[0]

    return [_ITEM_OF_ARGUMENT.sub(rename, guard) for guard in guards]


def _replace_inputs(guard: str, replacements: dict[str, str]) -> str:
    """Replace sources, the longest first: ``L['x'].a`` is a prefix of ``L['x'].ab``."""
    found = [source for source in replacements if source in guard]
    for source in sorted(found, key=len, reverse=True):
        guard = guard.replace(source, replacements[source])
    return guard


def code_and_text(
    guards: Sequence[str], paths: Sequence[pytree.KeyPath]
) -> list[tuple[str, str]]:
    """Each guard to run, with ``args[2]`` for ``L['z']['k']``, and to show: ``z['k']``."""
    items = {_source_of(path): f"args[{i}]" for i, path in enumerate(paths)}
    names = {_source_of(path): name_of(path) for path in paths}
    return [
        (_replace_inputs(guard, items), _replace_inputs(guard, names))
        for guard in _guards_by_path(guards, paths)
    ]


def guards_on_inputs(
    guards: Sequence[str], paths: Sequence[pytree.KeyPath]
) -> list[str]:
    """Those guards that read only inputs. The ShapeEnv may hold other programs' too."""
    blanks = dict.fromkeys(map(_source_of, paths), "")
    guards = _guards_by_path(guards, paths)
    return [guard for guard in guards if "L[" not in _replace_inputs(guard, blanks)]


def example_or_traced_inputs(ep: ExportedProgram) -> Inputs:
    if ep.example_inputs:
        return ep.example_inputs
    placeholders = ep.graph.find_nodes(op="placeholder")
    values = [
        node.meta.get("val")
        for node, spec in zip(placeholders, ep.graph_signature.input_specs)
        if spec.kind == InputKind.USER_INPUT
    ]
    with detect_fake_mode(values) or nullcontext():
        return pytree.tree_unflatten(values, ep.call_spec.in_spec)


def program_guards(ep: ExportedProgram) -> tuple[list[str], list[pytree.KeyPath]]:
    """The guards that tracing put on the inputs of ``ep``, and those inputs' paths."""
    signature = ep.module_call_graph[0].signature
    # A program without names was put together by hand, maybe of part of another.
    if not (ep._guards_code and signature and signature.forward_arg_names):
        return [], []
    with _enable_graph_inputs_of_type_nn_module(ep.example_inputs):
        paths = input_paths(signature.forward_arg_names, example_or_traced_inputs(ep))
    return guards_on_inputs(ep._guards_code, paths), paths
