"""Take cases through Inductor, many to a graph."""

import functools
import itertools
import multiprocessing
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import torch
from operators.cases import Case
from operators.compare import compare, compare_types, Outcome
from torch._functorch.aot_autograd import aot_function
from torch._guards import detect_fake_mode
from torch._inductor import config, ir
from torch._inductor.compile_fx import compile_fx
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
)
from torch.fx.experimental.proxy_tensor import make_fx


class Lowered(Exception):
    """Ends a compilation before any code is generated."""


def failure(error: BaseException) -> Outcome:
    lines = str(error).splitlines()
    line = next((x for x in lines if "error: " in x), lines[0] if lines else "")
    return Outcome(
        "error", f"{type(error).__name__}: {line.split('error: ')[-1][:160]}"
    )


def lower(case: Case) -> tuple[Outcome, bool]:
    """Checks dtypes and shapes with no C++. Also says if the case calls ATen."""

    def stop_after_lowering(module: torch.fx.GraphModule, examples: list[Any]) -> None:
        graph = GraphLowering(module, examples, is_inference=True)
        with V.set_fake_mode(detect_fake_mode(examples)), V.set_graph_handler(graph):
            graph.run(*examples)
            raise Lowered(
                [(x.get_dtype(), x.get_size()) for x in graph.graph_outputs],
                any(isinstance(x, ir.ExternKernel) for x in graph.operations),
            )

    table = select_decomp_table()
    try:
        aot_function(case, stop_after_lowering, decompositions=table)(*case.tensors)
    except Lowered as lowered:
        types, calls_aten = lowered.args
        want = case.eager()
        # The new values of inputs that are written to come first.
        return compare_types(types[-len(want) :], want) or Outcome(
            "lowered"
        ), calls_aten
    except (DataDependentOutputException, DynamicOutputShapeException):
        return Outcome("untraced"), False
    except Exception as error:
        return failure(error), False
    raise AssertionError(f"{case.name} was not lowered")


def run_together(cases: list[Case]) -> list[Outcome]:
    counts = [len(case.tensors) for case in cases]

    def everything(*tensors: torch.Tensor) -> list[torch.Tensor]:
        rest = iter(tensors)
        calls = zip(cases, counts)
        return [x for case, n in calls for x in case(*itertools.islice(rest, n))]

    # Cases share no input, so they are not fused, and each gets the loop it would alone.
    tensors = [x.detach() for case in cases for x in case.tensors]
    with config.patch(fx_graph_cache=False, compile_threads=1):
        module = make_fx(everything, tracing_mode="fake", _allow_non_fake_inputs=True)
        results = iter(compile_fx(module(*tensors), tensors)(*tensors))
    return [
        compare(case, list(itertools.islice(results, len(case.eager()))))
        for case in cases
    ]


@functools.cache
def warm_up() -> None:
    """Spares each child Inductor's imports, patterns and probes of the compiler."""
    run_together([Case("warm-up", torch.neg, ((torch.ones(99),), {}))])


def report(cases: list[Case], connection: Connection) -> None:
    try:
        connection.send(run_together(cases))
    except Exception as error:
        connection.send(failure(error))


def run(cases: list[Case]) -> Iterator[tuple[Case, Outcome]]:
    """In a process of its own, which may crash. A graph that fails is halved."""
    warm_up()
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=report, args=(cases, sender))
    process.start()
    sender.close()
    try:
        answer = receiver.recv()
    except EOFError:
        answer = Outcome("error", "the process crashed")
    process.join()
    if isinstance(answer, list):
        yield from zip(cases, answer)
    elif len(cases) == 1:
        yield cases[0], answer
    else:
        yield from run(cases[: len(cases) // 2])
        yield from run(cases[len(cases) // 2 :])
