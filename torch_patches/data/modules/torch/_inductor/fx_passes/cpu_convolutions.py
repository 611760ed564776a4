"""Puts calls of ../cpu_window_kernels.py into a graph, each with what follows it."""

import math
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils._ordered_set import OrderedSet

from .. import inductor_prims, small_op_tuning as tuning
from ..cpu_window_kernels import cpu_convolution, cpu_max_pool, is_depthwise
from .activation_patterns import data_users
from .cpu_kernel_calls import (
    absorb_activation,
    insert_call,
    is_plain,
    replace,
    replace_chain,
    replace_first_result,
    uses_first_result_only,
    value_of,
)


aten = torch.ops.aten

_MAX_DEPTHWISE_STRIDE = 2
_STEPS: dict[Any, str] = {
    aten.add.Tensor: "add",
    aten.sub.Tensor: "sub",
    aten.mul.Tensor: "mul",
}


def _for_each_side(numbers: Any, sides: int) -> list[int]:
    return list(numbers) * (sides // len(numbers))


def _are_static(*groups: Any) -> bool:
    return all(isinstance(n, int) for numbers in groups for n in numbers)


def is_plain_convolution(node: Node) -> bool:
    if node.target is not aten.convolution.default or node.kwargs:
        return False
    args: Any = node.args
    stride, padding, dilation, is_transposed, _, groups = args[3:]
    if is_transposed or not all(map(is_plain, filter(None, (node, *args[:3])))):
        return False
    size = value_of(args[1]).shape
    if len(size) > 4 or not _are_static(size, stride, padding, dilation, [groups]):
        return False
    if is_depthwise(size, groups):
        return stride[-1] <= _MAX_DEPTHWISE_STRIDE
    return groups == 1 or size[0] // groups >= tuning.MIN_CHANNELS_IN_GROUP


def made_of_weights(graph: Graph) -> OrderedSet[Node]:
    found: OrderedSet[Node] = OrderedSet()
    for node in graph.nodes:
        if node.op != "placeholder" and all(x in found for x in node.all_input_nodes):
            found.add(node)
    return found


def _next_step(chain: list[Node], *targets: Any) -> tuple[Node, Node] | None:
    """The one user of its last node, if among `targets`, and the other operand."""
    node = chain[-1]
    if len(data_users(node)) != 1:
        return None
    (user,) = data_users(node)
    if any(x < user for link in chain for x in link.users if x not in chain):
        return None  # a size is needed before the whole chain could run
    if user.target not in targets or user.kwargs or len(user.all_input_nodes) != 2:
        return None
    if user.target is aten.sub.Tensor and user.args[0] is not node:
        return None
    (other,) = (x for x in user.all_input_nodes if x is not node)
    return (user, other) if is_plain(other) else None


def _has_one_for_each_channel(operand: Node, images: Node) -> bool:
    _, channels, *sides = value_of(images).shape
    shape, wanted = list(value_of(operand).shape), [channels, *[1] * len(sides)]
    return _are_static(shape) and shape in (wanted, [1, *wanted])


def _vector(operand: Node, before: Node) -> Node:
    while operand.target is aten.unsqueeze.default:
        operand = operand.all_input_nodes[0]
    if value_of(operand).ndim == 1:
        return operand
    return insert_call(before, aten.reshape.default, operand, [-1])


def _variance_and_epsilon(vector: Any) -> tuple[Node, float] | None:
    """If `vector` is rsqrt(variance + epsilon)."""
    if vector.target is aten.rsqrt.default:
        (total,) = vector.args
        if total.target is aten.add.Tensor and not total.kwargs:
            if is_plain(total.args[0]) and isinstance(total.args[1], float):
                return total.args
    return None


def call_convolution(node: Node, weights: OrderedSet[Node]) -> None:
    """It takes in a BatchNorm or other steps with `weights`, a residual and an activation."""
    args: Any = node.args
    vectors, steps = ([args[2]], ["add"]) if args[2] else ([], [])
    epsilon, addend, chain = 0.0, None, [node]
    while step := _next_step(chain, *_STEPS):
        user, other = step
        if other not in weights or not _has_one_for_each_channel(other, node):
            break
        chain.append(user)
        vector, name = _vector(other, user), _STEPS[user.target]
        if name == "mul" and "normalize" not in steps:
            if found := _variance_and_epsilon(vector):
                (vector, epsilon), name = found, "normalize"
        vectors.append(vector)
        steps.append(name)
    if step := _next_step(chain, aten.add.Tensor):
        if statically_known_true(sym_eq(value_of(step[1]).shape, value_of(node).shape)):
            chain.append(step[0])
            addend = step[1]
    window = [_for_each_side(n, value_of(node).ndim - 2) for n in args[3:6]]
    operands = (
        *args[:2],
        vectors,
        steps,
        epsilon,
        addend,
        *window,
        args[8],
        "identity",
    )
    new = insert_call(chain[-1], cpu_convolution, *operands)
    replace_chain(chain, new)
    absorb_activation(new)


def _is_plain_pooling(images: Any, window: list[Any]) -> bool:
    return (
        is_plain(images)
        and value_of(images).ndim == 4
        and _are_static(*window)
        and window[1][-1] <= _MAX_DEPTHWISE_STRIDE
    )


def try_max_pool(node: Node) -> bool:
    if node.target is not inductor_prims._low_memory_max_pool_with_offsets:
        return False
    images, *window, ceil_mode = node.args
    if not _is_plain_pooling(images, window) or not uses_first_result_only(node):
        return False
    if any(len(numbers) != 2 for numbers in window):  # type: ignore[arg-type]
        return False
    replace_first_result(
        node, insert_call(node, cpu_max_pool, images, *window, ceil_mode)
    )
    return True


def try_average_pool(node: Node) -> bool:
    """Where all windows have one divisor, it is a mean or a depthwise convolution."""
    if node.target is not aten.avg_pool2d.default:
        return False
    args: Any = node.normalized_arguments(
        None, normalize_to_only_use_kwargs=True
    ).kwargs  # type: ignore[arg-type, union-attr]
    given = (
        args["kernel_size"],
        args["stride"] or args["kernel_size"],
        args["padding"],
    )
    size, stride, padding = window = [_for_each_side(n, 2) for n in given]
    if not is_plain(args["input"]) or args["divisor_override"]:
        return False
    sides = list(value_of(args["input"]).shape[-2:])
    if _are_static(sides, *window) and sides == size and not any(padding):
        replace(node, insert_call(node, aten.mean.dim, args["input"], [-2, -1], True))
        return True
    if not _is_plain_pooling(args["input"], window):
        return False
    if args["ceil_mode"] or (any(padding) and not args["count_include_pad"]):
        return False
    channels = value_of(node).shape[1]
    if not isinstance(channels, int) or channels == 1:
        return False
    kind = {"dtype": torch.float32, "device": value_of(node).device}
    weight = insert_call(
        node, aten.full.default, [channels, 1, *size], 1 / math.prod(size), **kind
    )
    operands: Any = (args["input"], weight, [], [], 0.0, None, stride, padding, [1, 1])
    replace(node, insert_call(node, cpu_convolution, *operands, channels, "identity"))
    return True
