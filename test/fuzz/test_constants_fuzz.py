# Owner(s): ["oncall: export"]
"""Generated programs with tensor constants compute what eager computes, however traced.

FUZZ_EXAMPLES is the number of programs in all. A trace may be refused only with one
of the errors in REFUSALS, and only if the program has the feature that explains it.
"""

import collections
import os
import re

import pytest
from constant_programs import programs
from helpers import save_and_load
from hypothesis import given, HealthCheck, Phase, seed, settings

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_utils import run_tests, TestCase


pytestmark = pytest.mark.slow


PROGRAMS = int(os.environ.get("FUZZ_EXAMPLES", "60"))

EXAMPLE = torch.tensor([1.0, 2.0, 3.0, 4.0])
OTHERS = [torch.tensor([3.0, -9.0, 1.0, 2.0]), torch.tensor([2.0, 5.0, -1.0, 7.0])]
LONGER = torch.tensor([-1.0, 4.0, 2.0, 8.0, 6.0])

# Patterns for the tracer, the program and the error.
READS = r"\.item\(\)|\.tolist\(\)| if "
REFUSALS = [
    ("real|pre_dispatch", READS, "get value out of a tracing tensor"),
    ("", " if ", "Could not guard on data-dependent|Data-dependent branching"),
    ("decomposed", r"self\.attribute", "is mutated in the forward method"),
    ("", r"= self\.(attribute|buffer)", "read as a Python value and then mutated"),
    ("fake|symbolic", r"self\.buffer\.data =", "Cannot trace an assignment"),
    # Non-strict export makes a carry's size symbolic, and this body fixes it at 3.
    ("export", r"while_loop.*\[\[1, 1, 0", "carried_inputs to have same metadata"),
    # What Dynamo does not trace
    ("strict", r"\.data =", "Failed to mutate tensor data attribute"),
    ("strict decomposed", r"\.data =", "Encountered a set_ on a graph input"),
    ("strict", r"x\[\[x\.shape", "Constraints violated"),
]
# Patterns for the tracer and the program, for the limits in docs/guide/tracing.md.
MISSED = [
    ("real|pre_dispatch", r"\.tolist\(\)|self\.buffer\.data ="),
    ("symbolic", r"(?s)as_tensor\(x\.shape\[0\]\).*(" + READS + ")"),
]


def fuzz(share, number):
    def decorate(test):
        options = settings(
            max_examples=max(1, round(PROGRAMS * share)),
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        return seed(number)(options(given(programs())(test)))

    return decorate


def export(model, strict):
    shapes = ({0: torch.export.Dim("n", min=4, max=64)},)
    return torch.export.export(
        model, (EXAMPLE.clone(),), dynamic_shapes=shapes, strict=strict
    )


def fx(**options):
    return lambda model: make_fx(model, _allow_non_fake_inputs=True, **options)(
        EXAMPLE.clone()
    )


def lower(ep):
    return save_and_load(ep.run_decompositions({})).module()


TRACERS = {
    "real": fx(),
    "fake": fx(tracing_mode="fake"),
    "symbolic": fx(tracing_mode="symbolic"),
    "pre_dispatch": fx(pre_dispatch=True),
    "export": lambda model: save_and_load(export(model, False)).module(),
    "export decomposed": lambda model: lower(export(model, False)),
    "strict": lambda model: export(model, True).module(),
    "strict decomposed": lambda model: lower(export(model, True)),
    "compile": lambda model: torch.compile(model, backend="aot_eager"),
}
STATIC_SHAPES = ("real", "fake", "pre_dispatch", "compile")


def is_expected_refusal(tracer, program, error):
    texts = tracer, program.source, str(error)
    return any(all(map(re.search, patterns, texts)) for patterns in REFUSALS)


class TestConstantsFuzz(TestCase):
    outcomes = collections.Counter()

    @classmethod
    def tearDownClass(cls):
        print(*(f"{n} {what}" for what, n in sorted(cls.outcomes.items())), sep="\n")
        super().tearDownClass()

    def check(self, program, tracer):
        if any(
            re.search(t, tracer) and re.search(p, program.source) for t, p in MISSED
        ):
            return
        torch._dynamo.reset()
        model, eager = program.model(), program.model()
        try:
            traced = TRACERS[tracer](model)
        except (AssertionError, RuntimeError) as error:
            if not is_expected_refusal(tracer, program, error):
                raise
            traced = None
        if tracer in ("real", "pre_dispatch"):  # these run the function
            if traced is None:
                eager = model
            else:
                eager(EXAMPLE.clone())
        self.assertEqual(model.attribute, eager.attribute, atol=0, rtol=0)
        self.assertEqual(model.buffer, eager.buffer, atol=0, rtol=0)
        self.outcomes[f"{tracer}: {'refused' if traced is None else 'compared'}"] += 1
        if traced is not None:
            for x in OTHERS if tracer in STATIC_SHAPES else [*OTHERS, LONGER]:
                self.assertEqual(traced(x.clone()), eager(x.clone()), msg=tracer)

    @fuzz(share=0.4, number=1)
    def test_make_fx(self, program):
        for tracer in ("real", "fake", "symbolic", "pre_dispatch"):
            self.check(program, tracer)

    @fuzz(share=0.2, number=2)
    def test_export(self, program):
        self.check(program, "export")

    @fuzz(share=0.15, number=3)
    def test_decomposition(self, program):
        self.check(program, "export decomposed")

    @fuzz(share=0.075, number=4)
    def test_strict_export(self, program):
        self.check(program, "strict")

    @fuzz(share=0.05, number=5)
    def test_strict_decomposition(self, program):
        self.check(program, "strict decomposed")

    @fuzz(share=0.125, number=6)
    def test_compile(self, program):
        with torch._dynamo.config.patch(capture_scalar_outputs=True):
            self.check(program, "compile")


if __name__ == "__main__":
    run_tests()
