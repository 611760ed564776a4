"""The functions of torch that each patch changes or adds."""

import ast
import functools

from torch_patches.diff.compare import find_edits
from torch_patches.runtime import stock_torch
from torch_patches.stack.plan import make_plan
from torch_patches.stack.series import load_own_series
from torch_patches.stack.settings import Settings


def changed_lines(before, after):
    for edit in find_edits(before.splitlines(), after.splitlines()):
        yield from (index + 1 for index in edit.new or [edit.new.start - 1])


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
def outcomes():
    plan = make_plan(load_own_series(), stock_torch(), Settings())
    return {outcome.patch.name: outcome for outcome in plan.outcomes}


def misses(patch, called):
    """A patch that changes only tables, or that this torch has, cannot be missed."""
    functions = set(changed_functions(outcomes()[patch]))
    return bool(functions) and functions.isdisjoint(called)
