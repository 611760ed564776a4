# Owner(s): ["oncall: export"]
"""Generated stateful modules give eager's outputs and state over three calls.

FUZZ_EXAMPLES is the number of programs, FUZZ_AOTI_EXAMPLES the number that
AOTInductor compiles, and FUZZ_SEED picks others. A run goes on past a wrong result and
prints its counts, so it also measures stock torch. A step may refuse a program only
with one of the errors in REFUSALS. Some programs crash stock torch; FUZZ_FORK=1 gives
each a process of its own, and counts a crash as another error.
"""

import collections
import functools
import math
import multiprocessing
import os
import re
import tempfile
import warnings

import pytest
from helpers import save_and_load
from hypothesis import given, HealthCheck, Phase, reject, seed, settings, strategies
from stateful_programs import programs

import torch
from torch.export import export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


pytestmark = pytest.mark.slow


PROGRAMS = int(os.environ.get("FUZZ_EXAMPLES", "12"))
COMPILED_PROGRAMS = int(os.environ.get("FUZZ_AOTI_EXAMPLES", "2"))
SEED = int(os.environ.get("FUZZ_SEED", "0"))
FORK = os.environ.get("FUZZ_FORK") == "1"

# Patterns for the program and the error.
REFUSALS = [
    (r"self\.[\w.]+ = ", r"Cannot export the assignment to"),
    (r"self\.lazy = ", r"Cannot export the first use of"),
]
if torch.__version__ < "2.16":
    # There, as on stock, load records no value for a region that returns nothing.
    REFUSALS.append((r"no_grad", r"wrap_with_set_grad_enabled\w* is missing val field"))
# The largest share of programs that export may refuse. Lower it when refusals get rarer.
MOST_REFUSED = 0.1
LEFT_OUT = r"does not keep (.*) as the model does"
VERDICTS = RIGHT, WARNED, REFUSED, UNEXPLAINED, WRONG = (
    "right",
    "right but for state that a warning names",
    "refused",
    "refused with another error",
    "silently wrong",
)

Call = collections.namedtuple("Call", "outputs outputs_at_end state")


def state_of(module):
    return {
        **dict(module.named_parameters(remove_duplicate=False)),
        **dict(module.named_buffers(remove_duplicate=False)),
    }


def snapshot(tensors):
    return [t.detach().clone() for t in tensors]


def three_calls(program, function, state):
    calls = []
    for call in (1, 2, 3):
        args, kwargs = program.arguments(call)
        outputs = function(*args, **kwargs)
        copies = {name: t.detach().clone() for name, t in state().items()}
        calls.append(Call(snapshot(outputs), outputs, copies))
    return [c._replace(outputs_at_end=snapshot(c.outputs_at_end)) for c in calls]


def run_and_rewind(program, module):
    """module() shares its state with the program, which later steps start from."""
    before = [(t, t.detach().clone()) for t in state_of(module).values()]
    try:
        return three_calls(program, module, lambda: state_of(module))
    finally:
        for tensor, value in before:
            tensor.detach().copy_(value)
            if not tensor.is_leaf:
                tensor.detach_()


def is_close(a, b):
    alike = (a.shape, a.dtype) == (b.shape, b.dtype)
    return alike and torch.allclose(a.double(), b.double(), rtol=2e-3, atol=2e-3)


def differences(calls, eager_calls):
    for number, (call, eager) in enumerate(zip(calls, eager_calls), start=1):
        for index, expected in enumerate(eager.outputs):
            if not is_close(call.outputs[index], expected):
                yield f"output {index} of call {number}"
            # Where eager returns its state, the program may return a copy.
            allowed = expected, eager.outputs_at_end[index]
            if not any(is_close(call.outputs_at_end[index], t) for t in allowed):
                yield f"output {index} of call {number}, after the later calls"
        # Strict export leaves out what forward does not use. A buffer keeps its dtype.
        for name, value in call.state.items():
            if name in eager.state:
                if not is_close(value, eager.state[name].to(value.dtype)):
                    yield f"{name} after call {number}"


def routes(program, model, strict, flips):
    """Each way from the model to a module. Three flips pick among the combinations."""
    save_decomposed, retrace_decomposed, save_first = flips

    @functools.cache
    def exported():
        return export(model, *program.arguments(0), strict=strict)

    @functools.cache
    def decomposed():
        ep = loaded() if save_first and not save_decomposed else exported()
        # The default table takes as long as all the other steps.
        return ep.run_decompositions(None if retrace_decomposed and save_first else {})

    @functools.cache
    def loaded():
        return save_and_load(decomposed() if save_decomposed else exported())

    def exported_again():
        ep = decomposed() if retrace_decomposed else exported()
        return export(ep.module(), *program.arguments(0))

    return {
        "export": lambda: exported().module(),
        "run_decompositions": lambda: decomposed().module(),
        "save and load": lambda: loaded().module(),
        "unflatten": lambda: unflatten(exported()),
        "unflatten after run_decompositions": lambda: unflatten(decomposed()),
        "export again": lambda: exported_again().module(),
    }


def run_compiled(program, strict):
    ep = export(program.model(), *program.arguments(0), strict=strict)
    with tempfile.TemporaryDirectory() as folder:
        path = torch._inductor.aoti_compile_and_package(
            ep, package_path=f"{folder}/model.pt2"
        )
        return three_calls(program, torch._inductor.aoti_load_package(path), dict)


def eager_calls_of(program):
    model = program.model()
    try:
        return three_calls(program, model, lambda: state_of(model))
    except RuntimeError:  # such as a copy between overlapping views
        reject()


def judge(program, run, eager_calls, warned):
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            calls = run()
    except Exception as error:
        texts = program.source, f"{type(error).__name__}: {error}"
        known = any(all(map(re.search, patterns, texts)) for patterns in REFUSALS)
        return REFUSED if known else UNEXPLAINED, texts[1][:300]
    warned += [str(warning.message) for warning in caught]
    left_out = ", ".join(re.findall(LEFT_OUT, "\n".join(warned))).split(", ")
    found = list(differences(calls, eager_calls))
    for text in found:
        if text.split()[0].replace("twin", "cell") not in left_out:
            return WRONG, text
    return WARNED if found else RIGHT, None


def judge_routes(program, strict, flips):
    eager_calls, model = eager_calls_of(program), program.model()
    verdicts, warned = {}, []
    for name, route in routes(program, model, strict, flips).items():
        run = lambda route=route: run_and_rewind(program, route())
        verdicts[name] = judge(program, run, eager_calls, warned)
        if verdicts["export"][0] in (REFUSED, UNEXPLAINED):
            break
    if state_of(model).keys() != state_of(program.model()).keys():
        verdicts["the model"] = WRONG, "export left a buffer in it"
    return verdicts


def judge_export(program, strict, flips):
    eager_calls, model = eager_calls_of(program), program.model()
    route = routes(program, model, strict, flips)["export"]
    run = lambda: run_and_rewind(program, route())
    return {"export": judge(program, run, eager_calls, [])}


def judge_compiled(program, strict, flips):
    eager_calls = eager_calls_of(program)
    run = lambda: run_compiled(program, strict)
    return {"AOTInductor": judge(program, run, eager_calls, [])}


def in_children(judge_program):
    # What torch loads on first use, each child would load again.
    for strict in (False, True):
        ep = export(torch.nn.Linear(2, 2), (torch.ones(2),), strict=strict)
        unflatten(save_and_load(ep.run_decompositions()))

    def judge_in_child(program, *options):
        eager_calls_of(program)  # Only this process can reject it.
        context = multiprocessing.get_context("fork")
        answers = context.SimpleQueue()
        child = context.Process(
            target=lambda: answers.put(judge_program(program, *options))
        )
        child.start()
        child.join()
        if child.exitcode:
            return {"the process": (UNEXPLAINED, f"exit code {child.exitcode}")}
        return answers.get()

    return judge_in_child


class TestStateFuzz(TestCase):
    def fuzz(self, judge_program, examples):
        counts, failures = collections.Counter(), []
        flip = strategies.booleans()
        if FORK:
            judge_program = in_children(judge_program)

        @seed(SEED)
        @settings(
            max_examples=examples,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(programs(), flip, strategies.tuples(flip, flip, flip))
        def run(program, strict, flips):
            verdicts = judge_program(program, strict, flips)
            route = max(verdicts, key=lambda name: VERDICTS.index(verdicts[name][0]))
            verdict, detail = verdicts[route]
            counts[verdict] += 1
            if verdict in (UNEXPLAINED, WRONG):
                title = f"{verdict}: {route}, {strict=}, {flips=}: {detail}"
                failures.append(f"{title}\n{program.source}")

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            run()
        print(", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS))
        self.assertGreater(counts[RIGHT] + len(failures), 0)
        if failures:
            self.fail("\n".join(sorted(failures, key=len)[:10]))
        return counts

    def test_round_trips(self):
        counts = self.fuzz(judge_routes, PROGRAMS)
        self.assertLessEqual(counts[REFUSED], math.ceil(MOST_REFUSED * counts.total()))

    def test_share_of_refusals(self):
        counts = self.fuzz(judge_export, 4 * PROGRAMS)
        self.assertLessEqual(counts[REFUSED], MOST_REFUSED * counts.total())

    def test_aot_inductor(self):
        if not COMPILED_PROGRAMS:
            self.skipTest("FUZZ_AOTI_EXAMPLES is 0")
        self.fuzz(judge_compiled, COMPILED_PROGRAMS)


if __name__ == "__main__":
    run_tests()
