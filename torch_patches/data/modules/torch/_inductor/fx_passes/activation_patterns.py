"""Recognizes the activations of ../cpu_kernels.py once they are decomposed."""

import math
from typing import Any

import torch
from torch.fx import Node


aten = torch.ops.aten

# A pattern is the input, a number, or an op with a pattern for each argument.
_X = object()


def _add(a: Any, b: Any) -> Any:
    return aten.add.Tensor, a, b


def _mul(a: Any, b: Any) -> Any:
    return aten.mul.Tensor, a, b


def _relu6(x: Any) -> Any:
    return aten.clamp_max.default, (aten.clamp_min.default, x, 0), 6


def _gelu(sigmoid: Any) -> Any:
    return _mul(_mul(_X, 0.5), _add(sigmoid, 1))


def _gelu_tanh(cube: Any) -> Any:
    inner = _mul(_add(_X, _mul(cube, 0.044715)), math.sqrt(2 / math.pi))
    return _gelu((aten.tanh.default, inner))


_EXP_OF_NEGATED = aten.exp.default, (aten.neg.default, _X)
_PATTERNS = [
    ("relu", (aten.relu.default, _X)),
    ("relu6", _relu6(_X)),
    ("hardswish", (aten.div.Tensor, _mul(_X, _relu6(_add(_X, 3))), 6)),
    ("silu", _mul(_X, (aten.sigmoid.default, _X))),
    ("silu", (aten.div.Tensor, _X, _add(_EXP_OF_NEGATED, 1))),
    ("gelu", _gelu((aten.erf.default, _mul(_X, math.sqrt(0.5))))),
    ("gelu_tanh", _gelu_tanh(_mul(_mul(_X, _X), _X))),
    ("gelu_tanh", _gelu_tanh((aten.pow.Tensor_Scalar, _X, 3))),
]
_MAX_DEPTH = 9


def data_users(node: Node) -> list[Node]:
    """Those that read more than a size."""
    return [user for user in node.users if user.target is not aten.sym_size.int]


def _match(pattern: Any, arg: Any, x: Node) -> list[Node] | None:
    """The nodes that compute `arg` from `x` as `pattern` says."""
    if pattern is _X:
        return [] if arg is x else None
    if not isinstance(pattern, tuple):
        is_equal = isinstance(arg, int | float) and math.isclose(arg, pattern)
        return [] if is_equal else None
    target, *patterns = pattern
    if not isinstance(arg, Node) or arg.target is not target or arg.kwargs:
        return None
    commutes = target in (aten.add.Tensor, aten.mul.Tensor)
    for args in (arg.args, arg.args[::-1])[: 1 + commutes]:
        parts = [_match(*pair, x) for pair in zip(patterns, args)]
        if len(args) == len(patterns) and None not in parts:
            return [*(node for part in parts for node in part or ()), arg]
    return None


def find_activation(x: Node) -> tuple[str, list[Node]] | None:
    """The activation that alone uses `x`, and its nodes, with its result last."""
    result = x
    for _ in range(_MAX_DEPTH):
        if not (users := data_users(result)):
            break
        result = users[0]
        for name, pattern in _PATTERNS:
            nodes = _match(pattern, result, x)
            if nodes and all(
                u in nodes for n in (x, *nodes[:-1]) for u in data_users(n)
            ):
                return name, list(dict.fromkeys(nodes))
    return None
