"""Compares each CPU kernel with float64, on each instruction set that the machine has.

FUZZ_EXAMPLES sets the number of examples.
"""

import math
import os

import pytest
from hypothesis import assume, given, HealthCheck, settings, strategies as st
from kernel_calls import call, tensors, vector_widths

import torch
import torch.nn.functional as F
from torch._inductor.cpu_kernels import ACTIVATIONS, float_bits
from torch._inductor.cpu_window_kernels import _STEPS


pytestmark = [pytest.mark.slow, pytest.mark.parametrize("width", vector_widths())]
fuzz = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "300")),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
activations = st.sampled_from(list(ACTIVATIONS))


@pytest.fixture(autouse=True)
def restore_threads():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


def drawing(data):
    torch.set_num_threads(data.draw(st.sampled_from([1, 1, 2, 3])))
    return data.draw


def sizes(*large):
    """Around the widths of vectors and tiles, and beyond the sizes of blocks."""
    return st.integers(1, 9) | st.integers(10, 70) | st.sampled_from(large)


def assert_close(got, want, terms):
    tolerance = 4e-6 * math.sqrt(terms) + 2e-7 * terms
    torch.testing.assert_close(
        got.double(), want, atol=tolerance, rtol=1e-5, equal_nan=True
    )


@fuzz
@given(st.data())
def test_matmul(width, data):
    draw = drawing(data)
    m, k, n = (draw(sizes(97, 128, 257, 400, 1100)) for _ in range(3))
    lanes, activation = draw(st.sampled_from([1, 1, 3])), draw(activations)
    assume(lanes * m * k * n < 1e8)
    left = [draw(tensors((m, k), special=True)) for _ in range(lanes)]
    right = [draw(tensors((k, n), special=True))]
    shape = draw(st.sampled_from([None, (n,), (m, n), (m, 1), (1,)]))
    bias = [draw(tensors(shape, special=True))] if shape else []
    got = draw(tensors((lanes, m, n)))
    call(width, "matmul", got, [left, right, bias], [[*ACTIVATIONS].index(activation)])
    want = torch.stack(left).double() @ right[0].double() + sum(bias)
    assert_close(got, ACTIVATIONS[activation](want), k)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activation_of_any_magnitude(width, activation):
    magnitudes = torch.cat(
        [torch.linspace(0, 100, 99999), torch.logspace(-38, 38, 999)]
    )
    x = torch.cat([magnitudes, -magnitudes])[None]
    got, options = torch.empty_like(x), [[*ACTIVATIONS].index(activation)]
    call(width, "matmul", got, [[torch.ones(1, 1)], [x], []], options)
    want = ACTIVATIONS[activation](x.double())
    torch.testing.assert_close(got.double(), want, atol=3e-7, rtol=5e-7)


@fuzz
@given(st.data())
def test_attention(width, data):
    draw = drawing(data)
    batch, heads, shared = (draw(st.integers(1, 2)) for _ in range(3))
    queries, keys, depth = (
        draw(sizes(133, 300)),
        draw(sizes(197, 700)),
        draw(sizes(128)),
    )
    query = draw(tensors((batch, heads * shared, queries, depth)))
    key, value = (draw(tensors((batch, heads, keys, depth))) for _ in range(2))
    if draw(st.booleans()):
        query[0, 0, -1, 0] = math.nan
    shapes = [(queries, keys), (batch, 1, 1, keys), (1, heads * shared, queries, 1)]
    mask = [draw(tensors(draw(st.sampled_from(shapes))))][: draw(st.integers(0, 1))]
    for each in mask:
        each.masked_fill_(each > draw(st.sampled_from([-1, 1])), -math.inf)
    is_causal, scale = draw(st.booleans()), depth**-0.5
    got = draw(tensors(query.shape))
    options = [is_causal, float_bits(scale)]
    call(width, "attention", got, [[query], [key], [value], mask], options)
    key, value = (x.double().repeat_interleave(shared, 1) for x in (key, value))
    scores = query.double() @ key.mT * scale + sum(mask)
    if is_causal:
        scores.masked_fill_(torch.ones(queries, keys).triu(1).bool(), -math.inf)
    sees_none = scores.isneginf().all(-1, keepdim=True)
    assert_close(got, scores.softmax(-1).masked_fill(sees_none, 0) @ value, depth)


@st.composite
def windows(draw, largest_stride):
    """The sides of an image, then the size, stride, padding and dilation."""
    size = [draw(st.sampled_from([1, 1, 2, 3, 3, 5, 7])) for _ in range(2)]
    stride = [draw(st.integers(1, most)) for most in (3, largest_stride)]
    padding = [draw(st.sampled_from([0, n // 2, n // 2, n])) for n in size]
    dilation = [draw(st.sampled_from([1, 1, 1, 2])) for _ in size]
    least = [
        max(1, d * (n - 1) + 1 - 2 * p) for n, p, d in zip(size, padding, dilation)
    ]
    sides = [n + draw(st.integers(0, 8) | st.integers(0, 40)) for n in least]
    return sides, size, stride, padding, dilation


@fuzz
@given(st.data())
def test_convolution(width, data):
    draw = drawing(data)
    channels = draw(st.integers(1, 2)), draw(sizes(200, 520)), draw(sizes(130))
    check_convolution(draw, width, "convolution", *channels, *draw(windows(4)))


@fuzz
@given(st.data())
def test_dense_3x3_convolution(width, data):
    """These are the filters that winograd.h takes."""
    draw = drawing(data)
    channels = 1, 16 * draw(st.integers(1, 9)), draw(sizes(130))
    padding = [draw(st.sampled_from([1, 1, 0, 2, 5])) for _ in range(2)]
    sides = [draw(st.integers(max(1, 3 - 2 * p), 70)) for p in padding]
    window = [3, 3], [1, 1], padding, [1, 1]
    check_convolution(draw, width, "convolution", *channels, sides, *window)


@fuzz
@given(st.data())
def test_depthwise(width, data):
    draw = drawing(data)
    channels = draw(sizes(96)), 1, 1
    check_convolution(draw, width, "depthwise", *channels, *draw(windows(2)))


def check_convolution(draw, width, kind, groups, inputs, outputs, sides, *window):
    terms, channels = inputs * math.prod(window[0]), groups * outputs
    batch = draw(st.sampled_from([1, 1, 2, 5, 37, 130]))
    assume(batch * (terms * channels + 100 * inputs) * math.prod(sides) < 2e8)
    shape = (batch, groups * inputs, *sides)
    images = draw(tensors(shape, special=True))
    weight = draw(tensors((channels, inputs, *window[0])))
    if draw(st.booleans()):
        weight = weight.contiguous(memory_format=torch.channels_last)
    want = F.conv2d(images.double(), weight.double(), None, *window[1:], groups)
    steps = draw(st.lists(st.sampled_from(list(_STEPS)), max_size=4))
    vectors = [draw(tensors((channels,))) for _ in steps]
    for step, vector in zip(steps, vectors):
        vector.clamp_(*((1, 9) if step == "normalize" else (-1, 1)))
        want = _STEPS[step](want, vector[:, None, None].double(), 0.25)
    addend = [draw(tensors(want.shape))] if draw(st.booleans()) else []
    want += sum(addend)
    got, activation = draw(tensors(want.shape, dense=True)), draw(activations)
    options = [*sum(window, []), 2, groups, [*ACTIVATIONS].index(activation)]
    options += [float_bits(0.25), *map([*_STEPS].index, steps)]
    call(width, kind, got, [[images], [weight], addend, vectors], options)
    assert_close(got, ACTIVATIONS[activation](want), terms)


@fuzz
@given(st.data())
def test_max_pool(width, data):
    draw = drawing(data)
    sides, *window = draw(windows(2))
    assume(all(2 * padding <= size for size, padding in zip(window[0], window[2])))
    images = draw(
        tensors((draw(st.integers(1, 2)), draw(sizes(96)), *sides), special=True)
    )
    want = F.max_pool2d(images, *window, ceil_mode=draw(st.booleans()))
    got = draw(tensors(want.shape, dense=True))
    call(
        width, "depthwise", got, [[images], [], [], []], [*sum(window, []), 2, 1, 0, 0]
    )
    torch.testing.assert_close(got, want, atol=0, rtol=0, equal_nan=True)
