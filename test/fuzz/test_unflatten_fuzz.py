"""Calls a shared module under several names, with some signatures preserved."""

import os

import pytest
from hypothesis import given, HealthCheck, settings, strategies as st

import torch
from torch import nn
from torch.export import export, unflatten


pytestmark = pytest.mark.slow


class Inner(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.linspace(-1, 1, 4))
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x, step):
        return x * self.weight + self.total.add_(step)


class Outer(nn.Module):
    def __init__(self, child):
        super().__init__()
        self.child = child

    def forward(self, x, step):
        return self.child(x, step).sin()


class Shared(nn.Module):
    def __init__(self, calls):
        super().__init__()
        self.a = self.b = Outer(Inner())
        self.c, self.calls = Outer(self.a), calls

    def forward(self, x):
        for name, step in self.calls:
            x = getattr(self, name)(x, step) * 2
        return x


CALL = st.tuples(st.sampled_from("abc"), st.sampled_from([1, 2]))
PATH = st.sampled_from(["a", "b", "c", "a.child", "b.child", "c.child"])


@settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "30")),
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(CALL, min_size=2, max_size=4), st.sets(PATH, max_size=2), st.booleans())
def test_unflattened_module_matches_eager(calls, preserved, strict):
    x, paths = torch.linspace(-1, 2, 8).view(2, 4), tuple(sorted(preserved))
    ep = export(
        Shared(calls), (x,), strict=strict, preserve_module_call_signature=paths
    )
    module, eager = unflatten(ep), Shared(calls)
    for _ in range(2):
        torch.testing.assert_close(module(x), eager(x))
