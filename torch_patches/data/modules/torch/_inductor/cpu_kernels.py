"""
CPU kernels that an AOTInductor model calls directly: their ops and their lowerings.
The C++ is in codegen/cpu_kernels.

Each runs several lanes in one call, and reads every operand where it lies. An
operand is a list: one tensor for each lane, or one tensor for all of them, which
has three dims if the lanes lie along its first.
"""

import collections
import functools
import re
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._ordered_set import OrderedSet

from . import config, ir, small_op_tuning as tuning
from .codegen.cpp_utils import cexpr
from .inductor_prims import make_prim
from .lowering import register_lowering
from .virtualized import V


# In the order of Activation in codegen/cpu_kernels/activation.h.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": F.relu,
    "relu6": F.relu6,
    "hardswish": F.hardswish,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
}


@functools.cache
def _source(file: str) -> str:
    """With the files that it includes, since a package may be compiled elsewhere."""
    text = (Path(__file__).parent / "codegen" / "cpu_kernels" / file).read_text()
    return re.sub(r'#include "(.+)"', lambda included: _source(included[1]), text)


def _lane(tensors: list[Tensor], i: int) -> Tensor:
    if len(tensors) > 1:
        return tensors[i]
    return tensors[0][i] if tensors[0].ndim == 3 else tensors[0]


def _matmul(
    left: list[Tensor], right: list[Tensor], bias: list[Tensor], activation: str
) -> Tensor:
    lanes = max(map(len, (left, right, bias)))
    if lanes == 1:
        result = left[0] @ right[0] + sum(bias)
    else:
        result = torch.stack(
            [
                _lane(left, i) @ _lane(right, i) + (_lane(bias, i) if bias else 0)
                for i in range(lanes)
            ]
        )
    return ACTIVATIONS[activation](result).contiguous()


def _lookup(
    tables: list[Tensor],
    indices: list[Tensor],
    offsets: list[Tensor],
    scales: list[Tensor],
    mean: bool,
    padding: int,
    ends_in_offset: bool,
) -> Tensor:
    def lane(tensors: list[Tensor], i: int) -> Tensor | None:
        return _lane(tensors, i).flatten() if tensors else None

    def look_up(i: int, table: Tensor) -> Tensor:
        if not offsets:
            return torch.embedding(table, lane(indices, i))
        args = (lane(indices, i), lane(offsets, i), False, mean, False, lane(scales, i))
        return torch.ops.aten._embedding_bag(table, *args, ends_in_offset, padding)[0]

    return torch.cat([look_up(*pair) for pair in enumerate(tables)], 1)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float,
) -> Tensor:
    return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        query, key, value, 0.0, is_causal, attn_mask=mask, scale=scale
    )[0]


cpu_matmul = make_prim(
    "inductor_cpu_matmul(Tensor[] left, Tensor[] right, Tensor[] bias, str activation) -> Tensor",
    _matmul,
    doc="activation(left @ right + bias) for each lane. The lanes come first.",
)
cpu_lookup = make_prim(
    "inductor_cpu_lookup(Tensor[] tables, Tensor[] indices, Tensor[] offsets, "
    "Tensor[] scales, bool mean, int padding, bool ends_in_offset) -> Tensor",
    _lookup,
    doc="An embedding, or with offsets an embedding bag, for each table, side by side.",
)
cpu_attention = make_prim(
    "inductor_cpu_attention(Tensor query, Tensor key, Tensor value, Tensor? mask, "
    "bool is_causal, float scale) -> Tensor",
    _attention,
    doc="The first result of _scaled_dot_product_flash_attention_for_cpu.",
)
cpu_cat = make_prim(
    "inductor_cpu_cat(Tensor[] tensors) -> Tensor",
    lambda tensors: torch.cat([torch.atleast_2d(tensor) for tensor in tensors], 1),
    doc="Joins the rows of matrices; a vector is one row.",
)


def _is_given(x: ir.IRNode) -> bool:
    """Whether the caller or a fallback makes `x`, perhaps with other strides."""
    name = x.get_name()
    if name in V.graph.graph_inputs or name in V.graph.constants:
        return True
    return isinstance(V.graph.get_buffer(name), (ir.ExternKernelAlloc, ir.MultiOutput))


def _argument(x: ir.IRNode) -> str:
    name = x.get_name()
    return f"AtenTensorHandle({name})" if _is_given(x) else f"{name}.data_ptr()"


def _geometry(x: ir.IRNode, any_length: bool) -> list[Any]:
    """The fields of a OperandGeometry."""
    is_view = isinstance(x, ir.ReinterpretView)
    sizes = list(x.get_size())
    # Unlike a static 1, a dynamic size is not broadcast when it is 1.
    strides = [0 if size == 1 else step for size, step in zip(sizes, x.get_stride())]
    missing = 4 - len(sizes)
    return [
        int(_is_given(x)),
        len(sizes) if _is_given(x) and not is_view else 0,
        int(x.get_dtype() is torch.int64),
        int(any_length),
        x.get_layout().offset if is_view else 0,
        *[1] * missing + sizes,
        *[0] * missing + strides,
    ]


def _compute_only_these(tensors: list[ir.TensorBox]) -> list[ir.IRNode]:
    """Copies the views of a value that is not yet computed, unless they cover it."""
    views = collections.defaultdict(list)
    for x in tensors:
        if isinstance(x.data, ir.BaseView):
            base = x.data.unwrap_view()
            if not ir.is_storage_and_layout(base):
                views[id(base)].append((x, base))
    copied = OrderedSet(
        id(x)
        for pairs in views.values()
        if not V.graph.sizevars.statically_known_leq(
            pairs[0][1].get_numel(),
            tuning.MAX_COMPUTED_PER_READ * sum(x.get_numel() for x, _ in pairs),
        )
        for x, _ in pairs
    )
    return [ir.ExternKernel.copy_input(x) if id(x) in copied else x for x in tensors]


class CpuKernel(ir.ExternKernel):
    takes_addresses = True  # so a temporary need not be a tensor

    def __init__(
        self,
        kind: str,
        layout: ir.Layout,
        operands: Sequence[Sequence[ir.IRNode]],
        options: Sequence[int] = (),
        any_length: Sequence[int] = (),
    ) -> None:
        """The operands numbered in `any_length` may have another first size, as in ATen."""
        inputs = [self.realize_input(x) for operand in operands for x in operand]
        args = [*map(len, operands), *map(int, options)]
        super().__init__(None, layout, self.unwrap_storage(inputs), args)
        self.kind = kind
        self.any_length = [i in any_length for i, xs in enumerate(operands) for _ in xs]
        self.name = V.graph.register_buffer(self)
        V.graph.register_operation(self)

    def should_allocate(self) -> bool:
        return True

    def codegen(self, wrapper: Any) -> None:
        plain_name = name = f"inductor_cpu_{self.kind}"
        if model := config.aot_inductor.model_name_for_generated_files:
            name += "_" + re.sub(r"\W", "_", model)  # Models may be linked together.
        source = _source(f"{self.kind}.h").replace(plain_name, name)
        if source not in wrapper.src_to_kernel:
            wrapper.src_to_kernel[source] = name
            declaration = f'{_source("interface.h")}extern "C" CpuKernel {name};\n'
            wrapper.define_kernel(name, source, gpu=False, cpp_definition=declaration)

        tensors: list[Any] = [self, *self.inputs]
        fields = [
            V.graph.sizevars.simplify(field)
            for x, any_length in zip(tensors, [False, *self.any_length])
            for field in _geometry(x, any_length)
        ]
        # A static table compiles much faster than one that is filled on each call.
        dynamic = list(OrderedSet(field for field in fields if not field.is_number))
        table = [f if f.is_number else -1 - dynamic.index(f) for f in fields]
        for line in (
            "{",
            f"void* const tensors[] = {{{', '.join(map(_argument, tensors))}}};",
            f"static const OperandGeometry geometries[] = {{{', '.join(map(str, table))}}};",
            f"static const int64_t args[] = {{{', '.join(map(str, self.constant_args))}}};",
            f"const int64_t dynamic[] = {{{', '.join(map(cexpr, dynamic)) or 0}}};",
            f"{name}(tensors, geometries, args, {'dynamic' if dynamic else 'nullptr'});",
            "}",
        ):
            wrapper.writeline(line)


def float_bits(number: float) -> int:
    return struct.unpack("i", struct.pack("f", number))[0]


def dense_layout(like: ir.IRNode, sizes: list[Any]) -> ir.Layout:
    strides = ir.FlexibleLayout.contiguous_strides(sizes)
    return ir.FixedLayout(like.get_device_or_error(), torch.float32, sizes, strides)


@register_lowering(cpu_matmul, type_promotion_kind=None)
def _lower_matmul(
    left: list[ir.TensorBox],
    right: list[ir.TensorBox],
    bias: list[ir.TensorBox],
    activation: str,
) -> ir.IRNode:
    *_, rows, _ = left[0].get_size()
    lanes = [len(operand) for operand in (left, right, bias) if len(operand) > 1]
    lanes += [size for x in (left[0], right[0], *bias) for size in x.get_size()[:-2]]
    sizes = [*lanes[:1], rows, right[0].get_size()[-1]]
    # Flexible, so that a cat can have it written into place.
    layout = ir.FlexibleLayout(left[0].get_device_or_error(), torch.float32, sizes)
    options = [list(ACTIVATIONS).index(activation)]
    kernel = CpuKernel("matmul", layout, [left, right, bias], options)
    return ir.TensorBox.create(kernel)


@register_lowering(cpu_lookup, type_promotion_kind=None)
def _lower_lookup(
    tables: list[ir.TensorBox],
    indices: list[ir.TensorBox],
    offsets: list[ir.TensorBox],
    scales: list[ir.TensorBox],
    mean: bool,
    padding: int,
    ends_in_offset: bool,
) -> ir.IRNode:
    bags = (offsets or indices)[0].get_size()[-1] - int(ends_in_offset)
    layout = dense_layout(tables[0], [bags, len(tables) * tables[0].get_size()[1]])
    operands = [tables, _compute_only_these(indices), offsets, scales]
    options = [mean, padding, len(tables)]
    any_length = [0, 1, 3] if offsets else [0]
    kernel = CpuKernel("lookup", layout, operands, options, any_length)
    return ir.TensorBox.create(kernel)


@register_lowering(cpu_attention, type_promotion_kind=None)
def _lower_attention(
    query: ir.TensorBox,
    key: ir.TensorBox,
    value: ir.TensorBox,
    mask: ir.TensorBox | None,
    is_causal: bool,
    scale: float,
) -> ir.IRNode:
    layout = ir.FallbackKernel.tensor_to_layout(V.graph.current_node.meta["val"])
    operands = [[query], [key], [value], [] if mask is None else [mask]]
    return ir.TensorBox.create(
        CpuKernel("attention", layout, operands, [is_causal, float_bits(scale)])
    )


@register_lowering(cpu_cat, type_promotion_kind=None)
def _lower_cat(tensors: list[ir.TensorBox]) -> ir.IRNode:
    rows = [1, *tensors[0].get_size()][-2]
    layout = dense_layout(tensors[0], [rows, sum(x.get_size()[-1] for x in tensors)])
    operands = [_compute_only_these(tensors)]
    return ir.TensorBox.create(CpuKernel("cat", layout, operands))
