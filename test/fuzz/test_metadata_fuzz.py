# Owner(s): ["oncall: export"]
"""Tags a generated program, and applies the steps in any order."""

import os

import pytest
from hypothesis import HealthCheck, Phase, settings, strategies as st
from hypothesis.stateful import initialize, rule, RuleBasedStateMachine
from metadata_contract import Chain

import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops.while_loop import while_loop
from torch.export import Dim


pytestmark = pytest.mark.slow


WIDTH = 4


class Block(nn.Module):
    """Maps (batch, WIDTH) to the same shape, by the method called ``kind``."""

    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        if kind in ("child", "child_twice", "no_grad"):
            self.linear = nn.Linear(WIDTH, WIDTH)
        elif kind == "named_like_an_operator":
            self.register_buffer("mean", torch.randn(WIDTH))
            self.register_buffer("Sum", torch.randn(WIDTH), persistent=False)
        elif kind == "constants":
            self.offset = torch.randn(WIDTH)
        elif kind == "lazy_view":
            self.register_buffer("z", torch.randn(WIDTH, dtype=torch.cfloat).conj())
        elif kind == "mutation":
            self.register_buffer("total", torch.zeros(WIDTH))
        elif kind == "batch_norm":
            self.norm = nn.BatchNorm1d(WIDTH).eval()

    def forward(self, input):
        return KINDS[self.kind](self, input)


def mutation(block, x):
    block.total.add_(x.detach().sum(0))
    return x + block.total


def no_grad(block, x):
    with torch.no_grad():
        a, b = block.linear(x).sort()[0], x.cos()
    return x + b - a


def autocast(block, x):
    with torch.autocast("cpu", enabled=False):
        return x.tanh()


def split(block, x):
    a, b = x.chunk(2, dim=1)
    return torch.cat([b.sin(), a], dim=1)


def write_to_view(block, x):
    y = x.clone()
    y[:, 0].mul_(2)
    return y


def item(block, x):
    count = (x > 0).sum().item()
    torch._check(count >= 0)
    return x + x.new_ones(count).sum() / 8


def loop(block, x):
    step = lambda i, v: (i + 1, v.sin())
    return while_loop(lambda i, v: i < 2, step, (0, x.contiguous()))[1]


KINDS = {
    "child": lambda block, x: block.linear(x),
    "child_twice": lambda block, x: block.linear(block.linear(x)),
    "named_like_an_operator": lambda b, x: x - b.mean * x.mean() + b.Sum * x.sum(),
    "constants": lambda block, x: x * block.offset + torch.tensor([1.0, 2, 3, 4]),
    "lazy_view": lambda block, x: (x * block.z).imag,
    "batch_norm": lambda block, x: block.norm(x),
    "in_place": lambda block, x: x.relu_(),
    "layer_norm": lambda block, x: F.layer_norm(x, [WIDTH]),
    "several_results": lambda block, x: x + x.max(1, keepdim=True)[0],
    "size": lambda block, x: x / (x.shape[0] + 1),
    "cast": lambda block, x: x.to(torch.float64).exp().log1p().to(torch.float32),
    "cond": lambda block, x: torch.cond(
        x.sum() > 0, lambda a, b: a.sin() * b, lambda a, b: a.sort()[0], (x, x + 1)
    ),
    **{
        function.__name__: function
        for function in (mutation, no_grad, autocast, split, write_to_view, item, loop)
    },
}


class Steps(RuleBasedStateMachine):
    @initialize(
        kinds=st.lists(st.sampled_from(sorted(KINDS)), min_size=2, max_size=4),
        dynamic=st.booleans(),
        strict=st.booleans(),
        random=st.randoms(use_true_random=True),
        share=st.sampled_from([1, 0.5]),
    )
    def export(self, kinds, dynamic, strict, random, share):
        torch.manual_seed(0)
        torch._dynamo.reset()
        model = nn.Sequential(*map(Block, kinds))
        # The autograd formula of while_loop does not take an int in the carry.
        model.requires_grad_("loop" not in kinds)
        shapes = ({0: Dim.DYNAMIC},) if dynamic else None
        self.chain = Chain(model, (torch.randn(3, WIDTH),), shapes, strict)
        self.chain.tag(lambda: random.random() < share)

    @rule(random=st.randoms(use_true_random=True))
    def retag(self, random):
        self.chain.tag(lambda: random.random() < 0.5)

    @rule()
    def copy(self):
        self.chain.copy()

    @rule()
    def save_and_load(self):
        self.chain.save_and_load()

    @rule(table=st.sampled_from([None, {}]))
    def decompose(self, table):
        self.chain.decompose(table)

    @rule(strict=st.booleans())
    def reexport(self, strict):
        self.chain.reexport(strict)

    @rule()
    def unflatten(self):
        self.chain.unflatten()

    @rule()
    def reexport_unflattened(self):
        self.chain.reexport_unflattened()


TestSteps = Steps.TestCase
TestSteps.settings = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "10")),
    stateful_step_count=7,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
