"""
The convolution and the pooling among the kernels of cpu_kernels.py.

They take and give images with the channels first, in one or two dimensions. In that
layout a weight is the left factor of a product as it lies, so it is never packed.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import ir
from .cpu_kernels import ACTIVATIONS, CpuKernel, dense_layout, float_bits
from .inductor_prims import make_prim
from .lowering import register_lowering
from .virtualized import V


# In the order of Step in codegen/cpu_kernels/window.h.
_STEPS: dict[str, Callable[[Tensor, Tensor, float], Tensor]] = {
    "add": lambda x, vector, _: x + vector,
    "sub": lambda x, vector, _: x - vector,
    "mul": lambda x, vector, _: x * vector,
    "normalize": lambda x, variance, epsilon: x * (variance + epsilon).rsqrt(),
}


def _convolution(
    images: Tensor,
    weight: Tensor,
    vectors: list[Tensor],
    steps: list[str],
    epsilon: float,
    addend: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
    activation: str,
) -> Tensor:
    result = torch.convolution(
        images, weight, None, stride, padding, dilation, False, [0], groups
    )
    for step, vector in zip(steps, vectors):
        result = _STEPS[step](result, vector.view(-1, *[1] * len(stride)), epsilon)
    return ACTIVATIONS[activation](result if addend is None else result + addend)


cpu_convolution = make_prim(
    "inductor_cpu_convolution(Tensor images, Tensor weight, Tensor[] vectors, "
    "str[] steps, float epsilon, Tensor? addend, int[] stride, int[] padding, "
    "int[] dilation, int groups, str activation) -> Tensor",
    _convolution,
    doc="A convolution, a step with each of the vectors along the channels, the "
    "addend, and the activation.",
)
cpu_max_pool = make_prim(
    "inductor_cpu_max_pool(Tensor images, int[] size, int[] stride, int[] padding, "
    "int[] dilation, bool ceil_mode) -> Tensor",
    F.max_pool2d,
    doc="max_pool2d, with a stride of 1 or 2 along a row",
)


def is_depthwise(weight_size: Any, groups: int) -> bool:
    return groups > 1 and tuple(weight_size[:2]) == (groups, 1)


def _window_kernel(
    kind: str, operands: list[list[Any]], window: list[list[int]], *options: int
) -> ir.IRNode:
    """The arguments are in the order of codegen/cpu_kernels/window.h."""
    shape = V.graph.current_node.meta["val"].shape
    layout = dense_layout(operands[0][0], ir.convert_shape_to_inductor(shape))
    pairs = [[absent, *pair][-2:] for pair, absent in zip(window, (1, 1, 0, 1))]
    numbers = [*(n for pair in pairs for n in pair), len(shape) - 2, *options]
    return ir.TensorBox.create(CpuKernel(kind, layout, operands, numbers))


def _dense(images: ir.TensorBox | None) -> list[ir.IRNode]:
    return [] if images is None else [ir.ExternKernel.require_contiguous(images)]


@register_lowering(cpu_convolution, type_promotion_kind=None)
def _lower_convolution(
    images: ir.TensorBox, weight: ir.TensorBox, *rest: Any
) -> ir.IRNode:
    vectors, steps, epsilon, addend, *window, groups, activation = rest
    size = list(map(int, weight.get_size()))
    return _window_kernel(
        "depthwise" if is_depthwise(size, groups) else "convolution",
        [_dense(images), [weight], _dense(addend), vectors],
        [size[2:], *window],
        groups,
        list(ACTIVATIONS).index(activation),
        float_bits(epsilon),
        *map(list(_STEPS).index, steps),
    )


@register_lowering(cpu_max_pool, type_promotion_kind=None)
def _lower_max_pool(images: ir.TensorBox, *rest: Any) -> ir.IRNode:
    *window, _ = rest  # ceil_mode shows in the size of the result
    return _window_kernel("depthwise", [_dense(images), [], [], []], window, 1, 0, 0)
