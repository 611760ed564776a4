"""``torch_patches.check``: exports a model in this process, and checks each step."""

import functools
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch_patches.checker.calls import Call, Trial
from torch_patches.checker.causes import likely_causes, listed
from torch_patches.checker.judge import first_fault, judge
from torch_patches.checker.observe import generators_kept, Run, seed_all
from torch_patches.checker.plan import Plan
from torch_patches.checker.reference import coarsest_float, Reference
from torch_patches.checker.report import (
    Cell,
    check_options,
    DEFAULT_STEPS,
    first_line,
    MAX_INPUTS,
    MAX_SIZE,
    Report,
    STEPS,
)
from torch_patches.checker.snapshot import Snapshot
from torch_patches.checker.steps import prepare
from torch_patches.errors import UsageError
from torch_patches.runtime import active


def check(
    model: torch.nn.Module,
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    inputs: Iterable[Any] = (),
    steps: Sequence[str] = DEFAULT_STEPS,
    aoti: bool = False,
    max_size: int = MAX_SIZE,
    max_inputs: int = MAX_INPUTS,
    progress: Callable[[str, Report], object] = lambda step, report: None,
    **export_options: Any,
) -> Report:
    """Export `model`, and compare each step with the eager model on many inputs.

    The model, its arguments and the random number generators are left as they were.

    Args:
        model, args, kwargs, dynamic_shapes, export_options: as for
            ``torch.export.export``.
        inputs: more inputs, each a tuple of arguments, a dict of keyword
            arguments, or a pair of both.
        steps: any of "decompose", "save_load", "unflatten" and "aoti". "export"
            and "module" always run.
        aoti: adds the step "aoti", which compiles with AOTInductor.
        max_size: the largest size to try for a dynamic dimension.
        max_inputs: how many inputs to generate at most.
        progress: is called as each step starts, with its name and the report so far.

    Returns:
        A report that prints as a table, and is true if every step is right.
    """
    kwargs, steps = dict(kwargs or {}), [steps] if isinstance(steps, str) else steps
    _check_model(model, args)
    check_options(steps, max_size, max_inputs)
    chosen = {"export", "module", *steps, *(["aoti"] if aoti else [])}
    report = Report(
        type(model).__name__, {s: Cell("skipped") for s in STEPS if s in chosen}
    )
    export = functools.partial(
        torch.export.export,
        model,
        args,
        kwargs,
        dynamic_shapes=dynamic_shapes,
        **export_options,
    )
    given = [_given_call(item, args, kwargs) for item in inputs]
    example = Trial("the example", [Call.of(args, kwargs)], given=True)
    start = Snapshot({"self": model, "args": args, "kwargs": kwargs})
    reference = Reference(model, start)
    with generators_kept(), warnings.catch_warnings():
        # A test suite may turn warnings into errors, which would read as refusals.
        warnings.simplefilter("ignore")
        try:
            progress("export", report)
            expected = _run_example(reference, example)
            program, exported = _export(export, reference, example, expected, report)
            if program is None:
                return report
            plan = Plan(reference, example, expected)
            plan.add_given(given)
            plan.add_generated(program, max_size, max_inputs)
            plan.add_rows()
            report.inputs = [trial.label for trial, _ in plan.trials]
            report.dropped = plan.dropped
            for step in list(report.cells)[1:]:
                progress(step, report)
                if step == "aoti":
                    # The steps before may have edited the program.
                    program, exported = _export(
                        export, reference, example, expected, report
                    )
                report.cells[step] = _take(
                    step, program, exported, plan, reference, report.cells["module"]
                )
            if report.wrong:
                report.causes = list(likely_causes(reference, example, report.cells))
            return report
        finally:
            start.restore()


def _run_example(reference: Reference, example: Trial) -> Run:
    expected = reference.run(example)
    if expected.error is not None:
        raise UsageError(
            "The eager model fails on the example, so there is nothing to compare "
            f"with: {first_line(expected.error)}"
        ) from expected.error
    reference.repeatable = False  # so that no noise excuses the second run
    again = reference.run(example)
    reference.repeatable = not first_fault(example, again, expected, reference)
    return expected


def _export(
    export: Callable[[], torch.export.ExportedProgram],
    reference: Reference,
    example: Trial,
    expected: Run,
    report: Report,
) -> tuple[Any, Any]:
    """Fill in the cell "export". Returns the program, and the state that export left."""
    reference.start.restore()
    seed_all(0)
    try:
        program = export()
    except Exception as error:
        report.cells["export"] = Cell("refused", first_line(error))
        return None, None
    reference.precision = coarsest_float(program)
    roots = {"state": program.state_dict, "constants": program.constants}
    exported = Snapshot({"self": reference.model, **roots}, base=reference.start)
    report.cells["export"] = Cell("right")
    if changed := reference.start.rebound() + list(reference.start.written()):
        run = reference.run_as_it_is(example)
        if run.error is not None or first_fault(example, run, expected, reference):
            detail = f"it changed {listed(changed)}, so the eager model acts otherwise"
            report.cells["export"] = Cell("WRONG", detail)
    return program, exported


def _take(
    step: str,
    program: torch.export.ExportedProgram,
    exported: Snapshot,
    plan: Plan,
    reference: Reference,
    module: Cell,
) -> Cell:
    trials, out_of_range = plan.trials, set(module.declined)
    if step == "aoti":
        trials = [(trial, run) for trial, run in trials if not trial.reweighted]
        by_default = "1" if "aoti_checks_guards" in active() else "0"
        if os.environ.get("AOTI_RUNTIME_CHECK_INPUTS", by_default) == "0":
            # A package that checks nothing may read out of bounds.
            trials = [(t, run) for t, run in trials if not t.is_among(out_of_range)]
    exported.restore()
    with tempfile.TemporaryDirectory(prefix="torch-patches-") as folder:
        try:
            fresh = prepare(step, program, exported, folder)
            fresh()
        except Exception as error:
            return Cell("refused", first_line(error))
        same_draws = step not in ("decompose", "aoti")
        return judge(fresh, trials, reference, out_of_range, same_draws)


def _given_call(item: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    """What an input leaves out is taken from the example."""

    def is_pair(value: tuple[Any, ...]) -> bool:
        return [type(part) for part in value] == [tuple, dict]

    if isinstance(item, Mapping):
        return Call.of(args, {**kwargs, **item})
    if not isinstance(item, tuple):
        raise UsageError(
            "Each of the inputs must be a tuple of arguments, a dict of keyword "
            f"arguments or a pair of both, not a {type(item).__name__}."
        )
    if is_pair(item) and not is_pair(args):
        return Call.of(item[0], {**kwargs, **item[1]})
    return Call.of(item, kwargs)


def _check_model(model: Any, args: Any) -> None:
    if not isinstance(model, torch.nn.Module):
        raise UsageError(
            f"The model must be an nn.Module, not a {type(model).__name__}."
        )
    if not isinstance(args, tuple):
        raise UsageError(f"args must be a tuple, not a {type(args).__name__}.")
    tensors = [*model.parameters(), *model.buffers()]
    if any(map(torch.nn.parameter.is_lazy, tensors)):
        raise UsageError("The model has lazy modules. Call it once first.")
    tensors += [x for x in tree_leaves(args) if isinstance(x, torch.Tensor)]
    if any(x.is_meta or isinstance(x, torch._subclasses.FakeTensor) for x in tensors):
        raise UsageError("Meta and fake tensors have no values to compare.")
