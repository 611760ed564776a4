"""Traces a wrong value back to the first operator whose result differs.

Operators are matched by their results, since a program need not have the eager
model's. One that differs counts only if the difference lasts up to the wrong value.
"""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary
from torch_patches.checker.calls import named_parts, Trial
from torch_patches.checker.compare import Gap, gap
from torch_patches.checker.files import Onnx
from torch_patches.checker.judge import Fault
from torch_patches.checker.observe import named_inputs, observe, state_of
from torch_patches.checker.reference import Reference
from torch_patches.checker.source import (
    current_stack,
    Stack,
    stack_in,
    stack_lines,
    Watch,
)
from torch_patches.checker.steps import Module, Subject
from torch_patches.checker.values import can_vary


# Of a larger tensor, an even sample of this size is kept.
_SAMPLE = 2**15


@dataclass(eq=False)
class Value:
    """A tensor on either side, and the operator that made it, if one did."""

    shape: torch.Size
    sample: torch.Tensor
    name: str = ""
    module: str = ""
    stack: Stack = ()
    inputs: list["Value"] = field(default_factory=list)
    order: int = 0
    is_view: bool = False

    @classmethod
    def of(cls, tensor: torch.Tensor, **origin: Any) -> "Value":
        # An odd step does not keep to one column.
        step = 1 if tensor.numel() <= _SAMPLE else (tensor.numel() // _SAMPLE + 1) | 1
        sample = tensor.detach() if step == 1 else tensor.detach().flatten()[::step]
        return cls(tensor.shape, sample.to("cpu", copy=True), **origin)


class Side:
    """The values of one call, in the order in which they were made."""

    def __init__(self, precision: torch.dtype) -> None:
        self.values: list[Value] = []
        self.precision = precision
        self._by_shape: dict[torch.Size, list[Value]] = defaultdict(list)

    def add(self, tensor: torch.Tensor, **origin: Any) -> Value:
        value = Value.of(tensor, order=len(self.values), **origin)
        self.values.append(value)
        self._by_shape[value.shape].append(value)
        return value

    def like(self, value: Value) -> list[Value]:
        return self._by_shape[value.shape]

    def has(self, value: Value) -> bool:
        def ends(of: Value) -> torch.Tensor:
            return of.sample.flatten()[-4:]

        alike = [v for v in self.like(value) if v.sample.dtype == value.sample.dtype]
        if alike and value.sample.is_floating_point():
            # The likeliest first, since there may be hundreds.
            distance = (
                (torch.stack([*map(ends, alike)]) - ends(value)).abs().nan_to_num()
            )
            distance = distance.sum(1).double()
            near = distance <= 0.5 * value.sample.double().abs().nan_to_num().max()
            alike = [alike[i] for i in distance.argsort() if near[i]]
        return any(not gap(v.sample, value.sample, self.precision) for v in alike)


class _Eager(Side):
    def __init__(self, model: torch.nn.Module, precision: torch.dtype) -> None:
        super().__init__(precision)
        self.model, self._running = model, [""]
        self._known: Any = WeakIdKeyDictionary()
        self._last_write: dict[int, Value] = {}

    def call(self, args: Any, kwargs: Any) -> dict[str, Any]:
        """Returns each place's tensor."""
        with contextlib.ExitStack() as hooks:
            for path, module in self.model.named_modules():
                if not isinstance(module, torch.jit.ScriptModule):
                    enter = functools.partial(self._enter, path)
                    hooks.enter_context(module.register_forward_pre_hook(enter))
                    hooks.enter_context(module.register_forward_hook(self._leave))
            with Watch(self._run_operator):
                result = self.model(*args, **kwargs)
        outputs = dict(named_parts(result, "output"))
        return outputs | named_inputs(args, kwargs) | state_of(self.model)

    def value_of(self, tensor: torch.Tensor) -> Value:
        known = self._known.get(tensor)
        write = self._last_write.get(_memory(tensor))
        if write and (known is None or known.order < write.order):
            # It was written to through a view.
            inputs = [*write.inputs, *filter(None, [known])]
            origin = {"name": write.name, "module": write.module, "stack": write.stack}
            known = self.add(tensor, inputs=inputs, **origin)
        self._known[tensor] = known = known or self.add(tensor)
        return known

    def _enter(self, path: str, *call: Any) -> None:
        if not torch.compiler.is_compiling():
            self._running.append(path)

    def _leave(self, *call: Any) -> None:
        if not torch.compiler.is_compiling():
            self._running.pop()

    def _run_operator(self, func: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(func, "__name__", str(func))
        tensors = [*filter(can_vary, tree_leaves((args, kwargs)))]
        inputs = [self.value_of(tensor) for tensor in tensors]
        versions = [*map(_version, tensors)]
        result = func(*args, **kwargs)
        written = [x for x, version in zip(tensors, versions) if _version(x) != version]
        made = [
            x
            for x in filter(can_vary, tree_leaves(result))
            if not any(x is tensor for tensor in tensors)
        ]
        origin = {"name": name, "module": self._running[-1], "inputs": inputs}
        for tensor in made + written:
            is_view = not written and any(
                _memory(tensor) == _memory(x) for x in tensors
            )
            stack = current_stack()
            self._known[tensor] = self.add(
                tensor, stack=stack, is_view=is_view, **origin
            )
            if not is_view:  # New memory may have the address of some that was freed.
                self._last_write.pop(_memory(tensor), None)
        for tensor in written:
            self._last_write[_memory(tensor)] = self._known[tensor]
        return result


class _Nodes(torch.fx.Interpreter):
    """Records each node of a graph, and of those in an unflattened module."""

    def __init__(self, module: Any, side: Side, known: Any, path: str = "") -> None:
        super().__init__(module, graph=module.graph)
        self.side, self.known, self.path = side, known, path
        self.extra_traceback = False

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
        module = self.fetch_attr(target)
        if kwargs or not isinstance(getattr(module, "graph", None), torch.fx.Graph):
            return module(*args, **kwargs)
        inner = _Nodes(module, self.side, self.known, f"{self.path}{target}.")
        return inner.run(*args, enable_io_processing=False)

    def run_node(self, node: torch.fx.Node) -> Any:
        given = tree_leaves(self.fetch_args_kwargs_from_env(node))
        inputs = [self.known[x] for x in filter(can_vary, given) if x in self.known]
        stack = stack_in(node.meta.get("stack_trace") or "")
        try:
            result = super().run_node(node)
        except Exception as error:
            vars(error).setdefault("model_stack", stack)
            raise
        modules = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        module = (modules or [""])[-1].removeprefix("L['self']").partition("@")[0]
        name = str(node.target)
        if node.op == "get_attr":
            name = f"the tensor {self.path}{name}"
            module, stack = name.split()[-1].rpartition(".")[0], ()
        is_view = getattr(node.target, "is_view", False)
        for tensor in filter(can_vary, tree_leaves(result)):
            is_passed_on = node.op != "call_function" or "getitem" in name
            if not (is_passed_on and tensor in self.known):
                origin = {"name": name, "module": module.lstrip("."), "stack": stack}
                value = self.side.add(tensor, inputs=inputs, is_view=is_view, **origin)
                self.known[tensor] = value
        return result


def locate(fault: Fault, subject: Subject, reference: Reference) -> list[str]:
    index, path = fault.place
    eager = _Eager(reference.model, reference.precision)
    ends: dict[str, Any] = {}

    def call(number: int, args: Any, kwargs: Any) -> Any:
        if number != index:
            return reference.model(*args, **kwargs)
        tensors = eager.call(args, kwargs)
        if can_vary(tensors.get(path)):
            ends["eager"] = eager.value_of(tensors[path])
        outputs = [
            p for p in tensors if p.startswith("output") and can_vary(tensors[p])
        ]
        ends["position"] = outputs.index(path) if path in outputs else len(outputs)

    if not (fault.tolerances and isinstance(subject, Module | Onnx)):
        return []
    reference.run(fault.trial, by=call)
    program, outputs, _ = _record(subject, fault.trial, index, reference.precision)
    if "eager" not in ends or not program.values:
        return []
    returned = outputs[ends["position"] :][:1]
    return list(_blame(ends["eager"], returned, eager, program, reference.model))


def failing_line(trial: Trial, subject: Subject) -> list[str]:
    """Where in the model a program raises."""
    if not isinstance(subject, Module):
        return []
    error = _record(subject, trial, len(trial.calls) - 1, torch.float32)[2]
    return stack_lines(getattr(error, "model_stack", ()))


def _record(
    subject: Module | Onnx, trial: Trial, index: int, precision: torch.dtype
) -> tuple[Side, list[Value], Exception | None]:
    """The program's values in one call, its outputs, and the trial's error."""
    side = Side(precision)
    outputs: list[Value] = []
    if isinstance(subject, Onnx):
        args, kwargs = trial.calls[index].arguments()
        for name, tensor in subject.all_values(args, kwargs).items():
            if can_vary(tensor):
                side.add(tensor, name=f"the file's {name}")
        return side, [], None
    module, known = subject.module, WeakIdKeyDictionary()

    def call(number: int, args: Any, kwargs: Any) -> Any:
        if number != index:
            return module(*args, **kwargs)
        nodes = _Nodes(module, side, known)
        result = nodes.run(*tree_leaves((args, kwargs)), enable_io_processing=False)
        outputs.extend(known[x] for x in filter(can_vary, tree_leaves(result)))

    subject.start.restore()
    return side, outputs, observe(module, trial, by=call).error


def _blame(
    end: Value,
    returned: list[Value],
    eager: Side,
    program: Side,
    model: torch.nn.Module,
) -> Iterator[str]:
    differing, waiting = set(), [end]
    is_in_program = functools.cache(program.has)
    while waiting:
        value = waiting.pop()
        if value.name and value not in differing and not is_in_program(value):
            differing.add(value)
            waiting += value.inputs

    def error(actual: Value, expected: Value) -> Gap:
        if actual.shape != expected.shape:
            return Gap(f"has shape {[*actual.shape]}, eager gives {[*expected.shape]}")
        return gap(actual.sample, expected.sample, eager.precision) or Gap("", 0)

    # A view that only the eager model takes changes nothing yet.
    expected = min(differing, key=lambda v: (v.is_view, v.order), default=end)
    twins = returned
    if differing:
        twins = [
            value
            for value in program.values
            if value.module == expected.module
            and value.stack[:1] in [(line,) for line in expected.stack]
        ]
        twins = [value for value in twins if not eager.has(value)] or twins
    alike = [value for value in twins if value.shape == expected.shape] or twins[:1]
    actual = min(alike, key=lambda value: error(value, expected).norm, default=None)
    if actual is None:
        # The program has no such operator, or does not tell where its own come from.
        nearest = min(
            (error(value, expected) for value in program.like(expected)),
            key=lambda found: found.norm,
            default=Gap("has another shape"),
        )
        if not differing:
            return
        culprit = expected
        text = f"{expected.name} is not matched by the program, whose nearest value {nearest.text}"
    else:
        culprit, found = actual, error(actual, expected)
        # The program may have done something more to what the eager operator reads.
        sources = expected.inputs if differing else [end]
        while earlier := [
            (value, error(value, source))
            for value in culprit.inputs
            for source in sources
            if value.shape == source.shape and not eager.has(value)
            if not (value.is_view and value.stack == culprit.stack)
        ]:
            culprit, found = min(earlier, key=lambda pair: pair[1].norm)
        text = f"{culprit.name} {found.text}"
        if not culprit.stack or (culprit is actual and differing):
            culprit.stack = expected.stack
    sampled = " in a sample" * (culprit.sample.shape != culprit.shape)
    modules = dict(model.named_modules(remove_duplicate=False))
    kind = type(modules.get(culprit.module, model)).__name__
    where = f"{culprit.module} ({kind})" if culprit.module else kind
    yield f"first differs in {where}: {text}{sampled}"
    yield from stack_lines(culprit.stack)


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata
