"""Views, and proofs about rounded sizes, against eager and against arithmetic."""

import sympy
from helpers import Function
from hypothesis import given, Phase, settings, strategies as st

import torch
from torch.fx.experimental._periodic_sizes import holds_for_every_size
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.functions import FloorDiv, PythonMod
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges


SIZE = sympy.Symbol("s0", integer=True, positive=True)
CONSTANTS = st.integers(-4, 6).map(sympy.Integer)
DIVISORS = st.integers(2, 5).map(sympy.Integer)
ROUNDED = st.recursive(
    st.just(SIZE),
    lambda inner: st.one_of(
        st.builds(lambda a, b, c: a + b + c, inner, inner, CONSTANTS),
        st.builds(lambda a, b: a * b, inner, CONSTANTS),
        st.builds(FloorDiv, inner, DIVISORS),
        st.builds(PythonMod, inner, DIVISORS),
    ),
    max_leaves=4,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(ROUNDED, ROUNDED, st.sampled_from([sympy.Ge, sympy.Lt, sympy.Eq, sympy.Ne]))
def test_what_is_proved_holds(a, b, relation):
    env = ShapeEnv()
    env.var_to_range[SIZE] = ValueRanges(2, int_oo)
    fact = relation(a, b)
    if holds_for_every_size(fact, env):
        for size in (*range(1, 31), 997):
            assert fact.xreplace({SIZE: sympy.Integer(size)}) is sympy.true


@settings(max_examples=12, derandomize=True, deadline=None, phases=[Phase.generate])
@given(
    st.sampled_from([1, 2, 4, 6, 12]),
    st.lists(st.sampled_from([1, 2, 3]), max_size=2, unique=True).flatmap(
        lambda factors: st.permutations([*factors, -1])
    ),
)
def test_reshape_keeps_the_batch(rows, shape):
    def function(x):
        return x.reshape(shape).cumsum(0)

    shapes = ({0: torch.export.Dim.DYNAMIC},)
    example = (torch.randn(rows, 6, 5),)
    ep = torch.export.export(Function(function), example, dynamic_shapes=shapes)
    module = ep.run_decompositions().module()
    for size in (1, 2, 5, 6):
        x = torch.randn(size, 6, 5)
        torch.testing.assert_close(module(x), function(x))
