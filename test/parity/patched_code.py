"""The functions of torch that each patch changes or adds."""

import ast
import difflib
import functools

from torch_patches.runtime import stock_torch
from torch_patches.stack.plan import make_plan
from torch_patches.stack.series import load_own_series
from torch_patches.stack.settings import Settings


def changed_lines(before, after):
    matcher = difflib.SequenceMatcher(None, before.splitlines(), after.splitlines())
    for kind, _, _, start, end in matcher.get_opcodes():
        if kind != "equal":
            yield from range(start + 1, end + 1) or [start]


def changed_functions(outcome):
    for path, after in outcome.after.items():
        if path.endswith(".py"):
            lines = set(changed_lines(outcome.before[path] or "", after))
            for node in ast.walk(ast.parse(after)):
                if isinstance(node, ast.FunctionDef):
                    first = min(part.lineno for part in (node, *node.decorator_list))
                    if lines.intersection(range(first, node.end_lineno + 1)):
                        yield path, node.name


@functools.cache
def functions_by_patch():
    plan = make_plan(load_own_series(), stock_torch(), Settings())
    return {o.patch.name: set(changed_functions(o)) for o in plan.outcomes}


def misses(patch, called):
    """A patch that changes only tables, or that this torch has, cannot be missed."""
    functions = functions_by_patch()[patch]
    return bool(functions) and functions.isdisjoint(called)
