"""``torch_patches.check``: checks each step of a program, in this process."""

import contextlib
import functools
import importlib
import os
import re
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch_patches.checker.calls import Call, positional_names, Trial
from torch_patches.checker.causes import guard_notes, likely_causes
from torch_patches.checker.compare import gap, HALF
from torch_patches.checker.files import Onnx, open_program, Shipped
from torch_patches.checker.judge import Fault, Judge
from torch_patches.checker.locate import (
    failing_line,
    half_cast,
    locate,
    locate_in_package,
)
from torch_patches.checker.observe import generators_kept, Run, seed_all
from torch_patches.checker.plan import Plan
from torch_patches.checker.reference import places, Reference
from torch_patches.checker.report import (
    Cell,
    check_options,
    DEFAULT_STEPS,
    first_line,
    listed,
    MAX_INPUTS,
    Report,
    STEPS,
)
from torch_patches.checker.signature import Axis, Declared, declared_ranges, Signature
from torch_patches.checker.sizes import DynamicSizes
from torch_patches.checker.snapshot import Snapshot
from torch_patches.checker.source import guards_noted, refusal_notes, Stack
from torch_patches.checker.steps import Module, prepare, Subject
from torch_patches.checker.waivers import tolerance_waiver, Waivers
from torch_patches.errors import UsageError


#: Settings of torch, each with the failures that it may cure.
_SWITCHES = {
    "torch._export.config.trace_both_branches": "(?i)data-dependent",
    "torch.fx.experimental._config.backed_size_oblivious": (
        r"^(on|turns down) [^:]*\]=[01]\b|0/1 special"
    ),
}
_IF_NARROW = (
    "If you never pass such sizes, give the Dim a range, as in Dim.DYNAMIC(min=8), "
    'or waive "narrow".'
)
_IF_FIXED_AT_ONE = (
    "Export may fix a size that is 0 or 1 in the example, and Dim.AUTO always does. "
    "Give a larger example, or Dim.STATIC if you never pass another size."
)


def check(
    model: torch.nn.Module,
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    program: torch.export.ExportedProgram | str | os.PathLike[str] | None = None,
    inputs: Iterable[Any] = (),
    steps: Sequence[str] | None = None,
    aoti: bool = False,
    waive: Sequence[str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    max_size: int | None = None,
    max_inputs: int = MAX_INPUTS,
    explain: bool = True,
    progress: Callable[[str, Report], object] = lambda step, report: None,
    **export_options: Any,
) -> Report:
    """Export `model`, and compare each step with the eager model on many inputs.

    The model, its arguments and the random number generators are left as they were.

    Args:
        model, args, kwargs, dynamic_shapes, export_options: as for
            ``torch.export.export``.
        program: is checked in place of an export: an ``ExportedProgram``, or the
            path of a saved one, of a compiled package or of an ONNX model.
        inputs: more inputs, each a tuple of arguments, a dict of keyword
            arguments, or a pair of both.
        steps: any of "decompose", "save_load", "unflatten" and "aoti". By default
            the first three, or none for a `program`.
        aoti: adds the step "aoti", which compiles with AOTInductor.
        waive: expected differences, each as "[STEP:][PLACE][,rtol=R][,atol=A]".
        rtol, atol: tolerances for all steps and places.
        max_size: the largest size to try for a dynamic dimension.
        max_inputs: how many other values and sizes to generate at most.
        explain: whether to look for the operator at fault, and try switches.
        progress: is called as each step starts, with its name and the report so far.

    Returns:
        A report that prints as a table, and is true if every step is right or waived.
    """
    if steps is None:
        steps = DEFAULT_STEPS if program is None else ()
    kwargs, steps = dict(kwargs or {}), _as_list(steps) + ["aoti"] * aoti
    _check_model(model, args)
    check_options(steps, max_size, max_inputs)
    if program is not None and export_options:
        raise UsageError(f"With a program, nothing takes {', '.join(export_options)}.")
    texts = tolerance_waiver(rtol, atol) + _as_list(waive or ())
    waivers = Waivers(texts, positional_names(model))
    given = [_given_call(item, args, kwargs) for item in inputs]

    def run(progress: Any, explain: bool, **options: Any) -> Report:
        with contextlib.closing(_Check(model, args, kwargs, waivers, explain)) as work:
            work.progress = progress
            if program is None:
                work.export(steps, dynamic_shapes=dynamic_shapes, **options)
            else:
                work.open(program, steps)
            if work.signature is not None:
                declared = declared_ranges(model, args, kwargs, dynamic_shapes)
                work.take_steps(work.plan(declared, given, max_size, max_inputs))
            return work.report

    with generators_kept(), warnings.catch_warnings():
        # A test suite may turn warnings into errors, which would read as refusals.
        warnings.simplefilter("ignore")
        report = run(progress, explain, **export_options)
        if explain and program is None:
            again = functools.partial(run, lambda *_: progress("", report), False)
            _try_switches(report, again, export_options)
    return report


class _Check:
    """One pass over the steps. Closing it puts the model back."""

    def __init__(
        self, model: Any, args: Any, kwargs: Any, waivers: Waivers, explain: bool
    ) -> None:
        self.arguments, self.waivers, self.explain = (args, kwargs), waivers, explain
        self.progress: Callable[[str, Report], object] = lambda step, report: None
        self.report = Report(type(model).__name__, {})
        self.example = Trial("the example", [Call.of(args, kwargs)], given=True)
        start = Snapshot({"self": model, "args": args, "kwargs": kwargs})
        self.reference = Reference(model, start)
        self.program: Any = None
        self.shipped: Shipped | None = None
        self.signature: Signature | None = None
        self.guards: dict[str, Stack] = {}
        self.fixed_ones: list[str] = []

    def close(self) -> None:
        if self.shipped and self.program is not None:
            self.state.restore()
        self.reference.start.restore()

    def export(self, steps: list[str], **options: Any) -> None:
        self._start(["export", "module", *steps])
        self.options = options
        cell = self.report.cells["export"] = self._export()
        if self.program is not None:
            self.waivers.excuse("export", cell)
            self.signature = Signature.of(self.program)
        if not cell.passes:
            self._keep_failure("export", self.example)

    def open(self, program: Any, steps: list[str]) -> None:
        shipped = open_program(program, self.example.calls[0], self.reference.model)
        if shipped.program is None and {*steps} - {shipped.step}:
            raise UsageError(f"{shipped.name} is compiled, so it has no further steps.")
        self.example.calls = [shipped.example]
        self._start([shipped.step, *(step for step in steps if step != "export")])
        self.program, self.signature = shipped.program, shipped.signature
        if self.program is not None:
            self._keep_state()
        self.shipped = shipped

    def plan(
        self,
        declared: dict[Axis, Declared],
        given: list[Call],
        max_size: int | None,
        max_inputs: int,
    ) -> Plan:
        assert self.signature is not None
        if self.shipped:
            # The sizes come from the file. Only ONNX has no ranges of its own.
            formulas = self.signature.formulas() if self.shipped.step == "onnx" else {}
            for axis in declared.keys() & formulas.keys():
                low, high, _ = declared[axis]
                self.signature.ranges[formulas[axis]] = max(low, 1), high
            declared = self.signature.short_of(declared)
        call, reference = self.example.calls[0], self.reference
        names, largest = call.names(reference.model), reference.largest_tensor
        sizes = DynamicSizes(self.signature, declared, call, names, largest)
        self.fixed_ones = sizes.fixed_ones()
        plan = Plan(reference, self.example, self.expected)
        plan.add_given(given)
        if max_inputs:
            plan.add_generated(sizes, max_size, max_inputs, self.program)
            if not self.shipped:
                plan.add_reweighted()
            elif self.program is not None:
                plan.add_stale_tokens(self.program.state_dict)
        plan.add_rows()
        plan.require_numbers()
        report = self.report
        report.inputs = [trial.label for trial, _ in plan.trials]
        report.dropped = plan.dropped
        report.sizes = sizes.tried([c for trial, _ in plan.trials for c in trial.calls])
        report.remarks = plan.remarks()
        return plan

    def take_steps(self, plan: Plan) -> None:
        report = self.report
        for step in [step for step in report.cells if step != "export"]:
            self.progress(step, report)
            if step == "aoti" and not self.shipped:
                self._export()  # The steps before may have edited the program.
            with tempfile.TemporaryDirectory(prefix="torch-patches-") as folder:
                report.cells[step] = self._take(step, plan.trials, folder)
        paths = [path for _, run in plan.trials for _, path in places(run)]
        report.remarks += self.waivers.unused(report.cells, paths)
        if report.wrong:
            report.causes = [*likely_causes(self.reference, self.example, report.cells)]

    def _start(self, steps: list[str]) -> None:
        order = (*STEPS, "onnx")
        self.report.cells = {step: Cell("skipped") for step in order if step in steps}
        self.progress(steps[0], self.report)
        reference, example = self.reference, self.example
        self.expected = reference.explore(example)
        if (error := self.expected.error) is not None:
            raise UsageError(
                "The eager model fails on the example, so there is nothing to compare "
                f"with: {first_line(error)}"
            ) from error
        reference.repeatable = False  # so that no noise excuses the second run
        reference.repeatable = self._acts_as_before(reference.run(example))

    def _acts_as_before(self, run: Run) -> bool:
        judge = Judge(self.reference)
        return not (run.error or judge.first_fault(self.example, run, self.expected))

    def _export(self) -> Cell:
        reference = self.reference
        reference.start.restore()
        seed_all(0)
        with guards_noted() as self.guards:
            try:
                self.program = torch.export.export(
                    reference.model, *self.arguments, **self.options
                )
            except Exception as error:
                return _refusal(error, self.guards)
        self._keep_state()
        changed = reference.start.rebound() + list(reference.start.written())
        if changed and not self._acts_as_before(reference.run_as_it_is(self.example)):
            detail = f"it changed {listed(changed)}, so the eager model acts otherwise"
            return Cell("WRONG", detail)
        return Cell("right")

    def _keep_state(self) -> None:
        roots = {"state": self.program.state_dict, "constants": self.program.constants}
        reference = self.reference
        self.state = Snapshot({"self": reference.model, **roots}, base=reference.start)

    def _take(self, step: str, trials: list[tuple[Trial, Run]], folder: str) -> Cell:
        if self.shipped and self.shipped.subject:
            subject = self.shipped.subject
        else:
            self.state.restore()
            try:
                subject = prepare(step, self.program, self.state, folder)
            except Exception as error:
                cell = self.waivers.excuse(step, _refusal(error, {}))
                if not cell.passes:
                    self._keep_failure(step, self.example)
                return cell
        if step == "aoti":
            trials = [(trial, run) for trial, run in trials if not trial.reweighted]
        declined = self.report.cells.get("module", Cell("skipped")).declined
        judge = Judge(self.reference, step, self.waivers, set(declined))
        judge.judge(subject, trials)
        if judge.cell.verdict != "WRONG" and isinstance(subject, Module):
            self._look_for_half(judge, subject)
        cell = self.waivers.excuse(step, judge.cell)
        if not cell.passes:
            self._keep_failure(step, judge.trial or self.example, judge.fault)
            same = (c for c in self.report.cells.values() if c.detail == cell.detail)
            earlier, self.report.cells[step] = next(same, None), cell
            if earlier:
                cell.notes = list(earlier.notes)
            elif self.explain and not cell.notes:
                cell.notes += self._notes(judge, subject, folder)
        return cell

    def _look_for_half(self, judge: Judge, subject: Module) -> None:
        """On a minor path, such a cast stays within the tolerance until values grow."""
        if self.reference.precision in HALF:
            return
        if notes := half_cast(subject, self.reference.model):
            values = places(subject.run(self.example, self.expected))
            for place, value in places(self.expected).items():
                found = gap(values.get(place, value), value, None)
                if not found:
                    continue
                fault = Fault(self.example, place, found.text, (0, 0))
                if waiver := self.waivers.find(judge.step, place[1]):
                    judge.cell.waived.setdefault(waiver.text, f"{fault}; {notes[0]}")
                else:
                    judge.find(fault)
                    judge.cell.notes = notes
                    return

    def _keep_failure(
        self, step: str, trial: Trial, fault: Fault | None = None
    ) -> None:
        index, place = fault.place if fault else (len(trial.calls) - 1, "")
        rtol, atol = (fault and fault.tolerances) or (1e-4, 1e-5)
        subject = self.shipped and self.shipped.subject
        self.report.failures[step] = {
            "calls": [call.arguments() for call in trial.calls],
            "call": index,
            "place": place,
            "tolerances": {"rtol": rtol, "atol": atol},
            "other_weights": trial.reweighted,
            "about_memory": bool(fault and fault.about_memory),
            "feeds": subject.leaves if isinstance(subject, Onnx) else None,
        }

    def _notes(self, judge: Judge, subject: Subject, folder: str) -> list[str]:
        assert judge.trial is not None
        try:
            if judge.fault and judge.step == "aoti" and self.program is not None:
                # Else the fault is that of module(), or that it has no guard.
                if self.report.cells["module"].verdict == "WRONG" or (
                    judge.trial.is_among(judge.out_of_range)
                    or not judge.fault.tolerances
                ):
                    return []
                self.progress("", self.report)
                return locate_in_package(
                    judge.fault, self.program, self.state, self.reference, folder
                )
            if judge.fault:
                return locate(judge.fault, subject, self.reference)
            if judge.cell.verdict != "narrow":
                return failing_line(judge.trial, subject)
            if any(f"{name}=" in judge.trial.label for name in self.fixed_ones):
                return [_IF_FIXED_AT_ONE]
            call = judge.trial.calls[-1]
            lines = guard_notes(self.program, call, self.guards) if self.guards else []
            advice = [_IF_NARROW] if "=" in judge.trial.label else []
            return (lines or failing_line(judge.trial, subject)) + advice
        except Exception as error:  # The verdict stands without it.
            return [f"the line at fault was not found ({first_line(error)})"]


def _refusal(error: Exception, guards: dict[str, Stack]) -> Cell:
    return Cell("refused", first_line(error), notes=refusal_notes(error, guards))


def _try_switches(
    report: Report, run: Callable[..., Report], options: dict[str, Any]
) -> None:
    """Check again with each switch that may cure the first failure."""
    failed = [step for step, cell in report.cells.items() if not cell.passes]
    if not failed:
        return
    cell = report.cells[failed[0]]
    attempts: dict[str, tuple[Any, dict[str, Any]]] = {}
    if options.get("strict") and failed[0] in ("export", "module"):
        attempts["strict=False"] = contextlib.nullcontext(), {"strict": False}
    for switch, failures in _SWITCHES.items():
        module, _, name = switch.rpartition(".")
        config = importlib.import_module(module)
        if re.search(failures, cell.detail) and not getattr(config, name, True):
            text = " and ".join(
                [f"{switch} = True", *attempts.keys() & {"strict=False"}]
            )
            attempts[text] = config.patch({name: True}), {"strict": False}
    for text, (setting, more) in attempts.items():
        with setting:
            other = run(**options | more)
        left = [step for step, cell in other.cells.items() if not cell.passes]
        if not left:
            cell.notes.append(f"tried {text}, which cures it: every step is right")
            return
        if failed[0] not in left:
            still = f"{left[0]} is {other.cells[left[0]].verdict}"
            cell.notes.append(f"tried {text}: {failed[0]} is then right, but {still}")


def _as_list(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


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
