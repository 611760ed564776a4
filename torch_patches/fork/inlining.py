"""Copy the helpers that our tests share into a test, so that it stands alone."""

import ast
from collections.abc import Callable, Iterator

from torch_patches.diff.unified import split_lines
from torch_patches.errors import TorchPatchesError


_Import = ast.Import | ast.ImportFrom
_Definition = ast.FunctionDef | ast.ClassDef


def inline_helpers(test: str, read_helpers: Callable[[], str]) -> str:
    """Replaces ``from helpers import ...`` with those helpers, and what they import."""
    imports = [node for node in ast.parse(test).body if isinstance(node, _Import)]
    wanted = next((n for n in imports if getattr(n, "module", "") == "helpers"), None)
    if wanted is None:
        return test
    helpers = read_helpers()
    module = ast.parse(helpers)
    definitions = _with_their_own_helpers([a.name for a in wanted.names], module)
    used = {name for definition in definitions for name in _names_in(definition)}
    present = {line for _, line in _single_imports(imports)}
    missing = [
        f"{line}\n"
        for name, line in _single_imports(module.body)
        if name in used and line not in present
    ]
    lines, source = split_lines(test), split_lines(helpers)
    for node in reversed(definitions):
        start = min(part.lineno for part in (node, *node.decorator_list))
        code = "".join(source[start - 1 : node.end_lineno])
        lines.insert(imports[-1].end_lineno or 0, f"\n\n{code}")
    lines[wanted.lineno - 1 : wanted.end_lineno] = missing
    return "".join(lines).replace("\n\n\nimport ", "\n\nimport ", 1)


def _with_their_own_helpers(names: list[str], module: ast.Module) -> list[_Definition]:
    known = {node.name: node for node in module.body if isinstance(node, _Definition)}
    if unknown := set(names) - set(known):
        raise TorchPatchesError(f"helpers.py defines no {', '.join(sorted(unknown))}.")
    needed = set(names)
    for name, node in reversed(known.items()):  # A helper uses only earlier ones.
        if name in needed:
            needed.update(_names_in(node))
    return [node for name, node in known.items() if name in needed]


def _names_in(node: ast.AST) -> Iterator[str]:
    return (part.id for part in ast.walk(node) if isinstance(part, ast.Name))


def _single_imports(nodes: list[ast.stmt] | list[_Import]) -> Iterator[tuple[str, str]]:
    """Each name that is imported, with a statement that imports it alone."""
    for node in nodes:
        if isinstance(node, _Import):
            start = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                yield name, f"{start}import {ast.unparse(alias)}"
