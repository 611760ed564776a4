"""Calls the C++ kernels directly, on tensors that lie against unreadable memory."""

import ctypes
import functools
import math
import mmap

from hypothesis import strategies as st

import torch
from torch._inductor import config, cpu_kernels
from torch._inductor.codecache import CppCodeCache
from torch._inductor.cpu_vec_isa import valid_vec_isa_list


KINDS = ("matmul", "attention", "convolution", "depthwise")


def vector_widths():
    isas = [isa for isa in valid_vec_isa_list() if str(isa).startswith("avx")]
    return sorted({isa.bit_width() for isa in isas})


@functools.cache
def library(width):
    source = "".join(cpu_kernels._source(f"{kind}.h") for kind in KINDS)
    with config.patch({"cpp.simdlen": width}):
        return CppCodeCache.load(source)


def call(width, kind, result, lists, options):
    def geometry(x):
        missing = 4 - x.ndim
        strides = [step * (size != 1) for size, step in zip(x.shape, x.stride())]
        return [0] * 5 + [1] * missing + [*x.shape] + [0] * missing + strides

    def array(numbers):
        return (ctypes.c_int64 * len(numbers))(*numbers)

    tensors = [result, *(x for each in lists for x in each)]
    getattr(library(width), f"inductor_cpu_{kind}")(
        array([x.data_ptr() for x in tensors]),
        array([field for x in tensors for field in geometry(x)]),
        array([*map(len, lists), *options]),
        None,
    )


def fenced(count, at_end):
    """Floats whose first or last one touches a page that may not be read."""
    page = mmap.PAGESIZE
    size = math.ceil(4 * count / page) * page
    whole = torch.frombuffer(mmap.mmap(-1, size + 2 * page), dtype=torch.float32)
    for start in (0, page + size):
        address = ctypes.c_void_p(whole.data_ptr() + start)
        assert ctypes.CDLL(None).mprotect(address, page, 0) == 0
    first = (page + size) // 4 - count if at_end else page // 4
    return whole[first : first + count]


@st.composite
def tensors(draw, shape, dense=False, special=False):
    """Dense, with its dims in another order, or with gaps. The gaps hold NaN."""
    dims = list(range(len(shape)))
    order, gap = dims, None
    if not dense and draw(st.booleans()):
        order = draw(st.permutations(dims))
        gap = draw(st.sampled_from([None, None, *dims]))
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim] = step = step * (2 if dim == gap else 1)
        step *= shape[dim]
    count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    storage = fenced(count, draw(st.booleans())).fill_(math.nan)
    random = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    values = torch.randn(shape, generator=random)
    if special:
        odd = st.sampled_from([None, None, math.nan, math.inf, -math.inf])
        if value := draw(odd):
            values.view(-1)[draw(st.integers(0, values.numel() - 1))] = value
    return storage.as_strided(shape, strides).copy_(values)
