"""Hands a CPU model's large matmuls, attention and convolutions to ../cpu_kernels.py."""

import functools
from pathlib import Path
from typing import Any

from torch import Tensor
from torch._dynamo.utils import counters
from torch.backends import mkldnn
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .. import config, small_op_tuning as tuning
from ..cpu_window_kernels import is_depthwise
from .cpu_convolutions import (
    call_convolution,
    is_plain_convolution,
    made_of_weights,
    try_average_pool,
    try_max_pool,
)
from .cpu_kernel_calls import (
    absorb_activation,
    call_attention,
    call_matmul,
    is_plain_attention,
    is_plain_matmul,
    value_of,
)
from .use_small_kernels import (
    can_use_small_kernels,
    is_small_matmul,
    settings_allow_kernels,
)


@functools.cache
def _is_amd() -> bool:
    return "AuthenticAMD" in Path("/proc/cpuinfo").read_text()


def _is_enabled() -> bool:
    if not settings_allow_kernels():
        return False
    if "bf16" in (mkldnn.matmul.fp32_precision, mkldnn.conv.fp32_precision):
        return False  # only oneDNN trades precision for speed
    # MKL is at its best on Intel's processors, where these have not been timed.
    return _is_amd() if config.cpu_large_kernels is None else config.cpu_large_kernels


def _is_large_matmul(node: Node) -> bool:
    if not is_plain_matmul(node):
        return False
    depth, columns = value_of(node.args[-1]).shape[-2:]
    rows = value_of(node).shape[-2]
    if value_of(node).ndim == 3 and not statically_known_true(
        (rows > 1) & (columns > 1)
    ):
        return False  # it is lowered to a sum, which fuses with its inputs
    return not (
        statically_known_true(depth * columns <= tuning.MAX_WEIGHT_NUMEL)
        or statically_known_true(columns < tuning.MIN_LARGE_COLUMNS)
    )


def _weight(convolution: Node) -> Tensor:
    return value_of(convolution.args[1])


def _suits_winograd(convolution: Node) -> bool:
    args: Any = convolution.args
    outputs, inputs, *size = _weight(convolution).shape
    pixels = value_of(convolution).numel() // outputs
    return (
        size == [3, 3]
        and max(*args[3], *args[5], args[8]) == 1  # stride, dilation and groups
        and inputs % tuning.WINOGRAD_CHANNELS == 0
        and not statically_known_true(pixels < tuning.MIN_WINOGRAD_PIXELS)
    )


def _beat_packed_convolutions(nodes: list[Node]) -> bool:
    """oneDNN's are as fast, but for depthwise ones and those that suit Winograd's."""
    if any(is_depthwise(_weight(n).shape, n.args[8]) for n in nodes):
        return True
    suited = sum(_weight(n).numel() for n in nodes if _suits_winograd(n))
    return suited > tuning.MIN_WINOGRAD_SHARE * sum(_weight(n).numel() for n in nodes)


def is_faster_unpacked(node: Node) -> bool:
    """Whether freezing should leave `node` to the kernels, and not pack its weight."""
    if not (_is_enabled() and value_of(node).is_cpu):
        return False
    if not is_plain_convolution(node):
        return is_small_matmul(node) or _is_large_matmul(node)
    # A model takes all from one side, or else its layout would change between layers.
    # Packing takes nodes out of the graph, so the first one decides for all.
    if "stays_unpacked" not in node.meta:
        found = node.graph.find_nodes(op="call_function", target=node.target)
        nodes = list(filter(is_plain_convolution, found))
        stays_unpacked = _beat_packed_convolutions(nodes)
        for each in nodes:
            each.meta["stays_unpacked"] = stays_unpacked
    return node.meta["stays_unpacked"]


def use_large_kernels(graph: Graph) -> None:
    if not (_is_enabled() and can_use_small_kernels(graph)):
        return
    weights, has_convolution = made_of_weights(graph), False
    for node in list(graph.nodes):
        if node._erased or "should_fallback" in node.meta:
            continue
        if _is_large_matmul(node):
            absorb_activation(call_matmul(node))
            counters["inductor"]["cpu_large_matmul"] += 1
        elif is_plain_attention(node):
            call_attention(node)
            counters["inductor"]["cpu_large_attention"] += 1
        elif is_plain_convolution(node):
            call_convolution(node, weights)
            has_convolution = True
            counters["inductor"]["cpu_convolution"] += 1
        # Inductor's loops for pooling are fast only with the channels last.
        elif has_convolution and (try_max_pool(node) or try_average_pool(node)):
            counters["inductor"]["cpu_pooling"] += 1
