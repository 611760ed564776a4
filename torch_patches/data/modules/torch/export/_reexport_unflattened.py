"""What exporting an unflattened module needs, as its forward is variadic."""

from typing import Any

import torch.utils._pytree as pytree
from torch._dynamo.exc import UserError
from torch.fx import Node

from ._guard_checker import GuardChecker
from ._unlift import _get_input_guards_for_graph
from .dynamic_shapes import (
    _check_dynamic_shapes,
    _combine_args,
    _IntWrapper,
    _tree_map_with_path,
)
from .unflatten import UnflattenedModule


__all__ = ["regroup_shapes", "size_checker"]


def size_checker(placeholders: list[Node], ranges: Any) -> GuardChecker:
    """Checks the constants, static sizes and ranges of inputs, in code that traces."""
    paths: list[Any] = [(pytree.MappingKey(node.name),) for node in placeholders]
    known = [i for i, node in enumerate(placeholders) if "val" in node.meta]
    guards = _get_input_guards_for_graph(
        [placeholders[i] for i in known], ranges, [paths[i] for i in known]
    )
    return GuardChecker(guards, paths)


def _describes(dynamic_shapes: Any, arguments: dict[str, Any]) -> bool:
    try:
        _check_dynamic_shapes(
            pytree.tree_map_only(int, _IntWrapper, arguments), dynamic_shapes
        )
    except UserError:
        return False
    return True


def regroup_shapes(
    module: UnflattenedModule,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    dynamic_shapes: Any,
) -> Any:
    """Regroup shapes given for the model's arguments into ``args`` and ``kwargs``."""
    names = module.module_call_graph[0].signature.forward_arg_names  # type: ignore[union-attr]
    if not names or not isinstance(dynamic_shapes, (dict, tuple, list)):
        return dynamic_shapes
    variadic = _combine_args(module, args, kwargs)
    if _describes(dynamic_shapes, variadic):
        return dynamic_shapes

    if isinstance(dynamic_shapes, dict):
        by_name = dynamic_shapes
    elif len(dynamic_shapes) == len(names):
        by_name = dict(zip(names, dynamic_shapes))
    else:
        return dynamic_shapes
    positional = dict(zip(names, args))
    static = _tree_map_with_path(lambda path, leaf: None, {**positional, **kwargs})
    if not by_name.keys() <= static.keys():
        return dynamic_shapes
    by_name = {**static, **by_name}
    regrouped = {
        "args": tuple(by_name[name] for name in positional),
        "kwargs": {name: by_name[name] for name in kwargs},
    }
    return {name: regrouped[name] for name in variadic}
