# Owner(s): ["oncall: export"]
"""The contract of passes over ExportDB, hop_db and real architectures.

Each program is checked at one stage and in one mode, in rotation. With
FUZZ_EXAMPLES set, it is checked at every stage, strict and not.
"""

import copy
import itertools
import re

import pytest
from helpers import Variadic
from pass_contract import at_stage, check_contract, LONG_RUN, run, STAGES

import torch
from torch import nn
from torch._export.db.case import SupportLevel
from torch._export.db.examples import filter_examples_by_support_level
from torch._higher_order_ops.associative_scan import associative_scan
from torch._higher_order_ops.hints_wrap import hints_wrapper
from torch._higher_order_ops.scan import scan
from torch._higher_order_ops.while_loop import while_loop
from torch.export import Dim, export
from torch.nn.attention.flex_attention import flex_attention
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    subtest,
    TestCase,
)
from torch.testing._internal.hop_db import hop_db


pytestmark = pytest.mark.slow


VARIANTS = [(stage, strict) for strict in (False, True) for stage in STAGES]


def variants_of(programs):
    """The arguments of a test: a program's key, a stage and whether to be strict."""
    if LONG_RUN:
        chosen = itertools.product(programs, VARIANTS)
    else:
        chosen = zip(programs, itertools.cycle(VARIANTS))
    return parametrize(
        "key,stage,strict",
        [
            subtest((key, stage, strict), f"{key}_{stage}{'_strict' * strict}")
            for key, (stage, strict) in chosen
        ],
    )


class ResidualNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.MaxPool2d(2))
        self.block = nn.Sequential(
            nn.Conv2d(4, 4, 3, padding=1, groups=4, bias=False),
            nn.BatchNorm2d(4),
            nn.ReLU(inplace=True),
            nn.Conv2d(4, 4, 1),
        )
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(4, 2))

    def forward(self, image):
        x = self.stem(image.contiguous(memory_format=torch.channels_last))
        return self.head((self.block(x) + x).mean((2, 3)))


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("frequencies", torch.rand(8), persistent=False)

    def forward(self, tokens):
        with torch.no_grad():
            steps = torch.arange(tokens.shape[1])
            positions = (steps[:, None] * self.frequencies).sin()
        x = self.layer(self.embedding(tokens) + positions, steps[:, None] < steps)
        return self.head(x)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(4, 2)
        self.experts = nn.ModuleList(nn.Linear(4, 4) for _ in range(2))

    def forward(self, x):
        choice, out = self.router(x).argmax(-1), torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            (rows,) = torch.where(choice == number)
            out.index_add_(0, rows, expert(x[rows]).sin())
        return out


ARCHITECTURES = {
    "resnet": lambda: (ResidualNet(), torch.randn(3, 3, 8, 8)),
    "transformer": lambda: (LanguageModel(), torch.randint(11, (3, 5))),
    "experts": lambda: (Experts(), torch.randn(6, 4)),
}


@torch.compiler.nested_compile_region
def region(x):
    return x.sin() + 1


@torch.compiler.nested_compile_region
def data_dependent_region(x):
    return x.nonzero().float().sin().sum() + x


def in_no_grad(x):
    with torch.no_grad():
        positive = x[x > 0].sin()
    return positive + x[x > 0].sum()


def in_autocast(x):
    with torch.autocast("cpu"):
        return (x @ x.T).float().sin()


def flex(x):
    q = x.repeat(1, 4)[None, None]
    return flex_attention(q, q, q, lambda s, b, h, i, j: s.sin() + x[0][j])


# What hop_db lacks: rewritable bodies, data-dependent sizes, nesting and transforms.
SUBGRAPHS = {
    "no_grad": in_no_grad,
    "autocast": in_autocast,
    "branch_nonzero": lambda x: torch.cond(
        x.sum() > 0, lambda v: v[v > 0].sin(), lambda v: v[v < 1].sin(), (x,)
    ),
    "counted_loop": lambda x: while_loop(
        lambda i, v: i < 3, lambda i, v: (i + 1, v.sin() * i), (0, x)
    )[1],
    "loop_condition": lambda x: while_loop(
        lambda i, v: i.sin() < 0.9, lambda i, v: (i + 1, v.sin()), (x.new_zeros(()), x)
    ),
    "scan_of_cond": lambda x: scan(
        lambda c, v: (c + v, torch.cond(v.sum() > 0, torch.sin, torch.cos, (v,))),
        torch.zeros(4),
        x,
    ),
    "associative_scan": lambda x: associative_scan(
        lambda a, b: a + b + 0 * a.sin(), x, 0, combine_mode="generic"
    ),
    "repeated_region": lambda x: region(region(x)),
    "data_dependent_region": lambda x: data_dependent_region(data_dependent_region(x)),
    "hints": lambda x: hints_wrapper(lambda v: v.sin(), (x,), {}, hints={"a": 1}),
    "checkpoint": lambda x: torch.utils.checkpoint.checkpoint(
        torch.sin, x, use_reentrant=False
    ),
    "flex_attention": flex,
    "vmap": lambda x: torch.vmap(torch.vmap(torch.sin))(x) + 1,
    "jvp": lambda x: torch.func.jvp(torch.sin, (x,), (x.cos(),)),
    "literal_item": lambda x: x[: torch.tensor(2).item()].sin(),
    "transposed_in_place": lambda x: x.t_().sin().unsqueeze_(0),
    "checked_item": lambda x: x.new_ones(checked((x > 9).sum().item() + 3)).sin(),
}


def checked(size):
    torch._check(size == 3)
    return size


EXPORT_DB = filter_examples_by_support_level(SupportLevel.SUPPORTED)
HOP_DB = {
    f"{op.name}_{op.variant_test_name}": op
    for op in hop_db
    if torch.float32 in op.supported_dtypes("cpu")
}


FUNCTION_AS_INPUT = "<class 'function'>"

# The programs that some release cannot take through a step, on stock too, and the
# error. "exported" covers exporting and running in either mode.
KNOWN_ERRORS = {
    "checkpoint": {"strict": "_checkpoint_context_fn"},
    "flex_attention": {"loaded": "Failed serializing node flex_attention"},
    "flex_attention_backward_explicit_buffers": {"exported": FUNCTION_AS_INPUT},
    "flex_attention_backward_simple": {"exported": FUNCTION_AS_INPUT},
    "flex_attention_simple": {"exported": FUNCTION_AS_INPUT},
    "inline_asm_elementwise_simple": {"exported": "only supports CUDA tensors"},
    "invoke_quant_simple": {"exported": "invoke_quant is missing val field"},
    "jvp": {"exported": "Expected FakeTensor, got"},
    "local_map_hop_simple": {
        "exported": "call_local_map .* is not an allowed operator",
        "strict": "Unexpected type in sourceless builder",
    },
    "register_hook_simple": {"strict": "unsupported HigherOrderOperator"},
    "switch_simple": {"loaded": "Failed serializing node switch"},
    "transposed_in_place": {
        "decomposed": "num_mutated_inp_runtime_indices",
        "strict": "Getting an inplace view",
    },
}


def is_known(error, key, stage, strict):
    steps = {"exported", *stage.split("_and_"), *["strict"] * strict}
    known = KNOWN_ERRORS.get(key, {})
    return any(re.search(known[step], str(error)) for step in steps & known.keys())


@instantiate_parametrized_tests
class TestPassContract(TestCase):
    def exported(self, key, stage, strict, module, args, kwargs=None, shapes=None):
        """The program at that stage or, after a known error, as first exported."""
        try:
            ep = export(module, args, kwargs, dynamic_shapes=shapes, strict=strict)
            ep = at_stage(ep, stage)
            run(ep.module(), args, kwargs or {})
            return ep
        except Exception as error:
            if not is_known(error, key, stage, strict):
                raise
            if LONG_RUN or (stage, strict) == ("exported", False):
                self.skipTest(f"this torch cannot take the program: {error!r:.100}")
        return self.exported(key, "exported", False, module, args, kwargs, shapes)

    @variants_of(EXPORT_DB)
    def test_export_db(self, key, stage, strict):
        case = EXPORT_DB[key]
        model, args = copy.deepcopy((case.model, case.example_args))
        kwargs = case.example_kwargs
        ep = self.exported(key, stage, strict, model, args, kwargs, case.dynamic_shapes)
        check_contract(ep, args, kwargs)

    @variants_of(HOP_DB)
    def test_hop_db(self, key, stage, strict):
        op = HOP_DB[key]
        sample = next(iter(op.sample_inputs("cpu", torch.float32)))
        first = sample.input if isinstance(sample.input, tuple) else (sample.input,)
        args = (*first, *sample.args)
        check_contract(self.exported(key, stage, strict, Variadic(op.op), args), args)

    @variants_of(SUBGRAPHS)
    def test_subgraphs(self, key, stage, strict):
        args = (torch.randn(4, 4),)
        module = Variadic(SUBGRAPHS[key])
        check_contract(self.exported(key, stage, strict, module, args), args)

    @variants_of(ARCHITECTURES)
    def test_architecture(self, key, stage, strict):
        model, x = ARCHITECTURES[key]()
        shapes = ({0: Dim.DYNAMIC},)
        ep = export(model, (x,), dynamic_shapes=shapes, strict=strict)
        check_contract(at_stage(ep, stage), (torch.cat([x, x]),))


if __name__ == "__main__":
    run_tests()
