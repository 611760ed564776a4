"""Traces a wrong value back to the first operator whose result differs.

Operators are matched by their results, since a program need not have the eager
model's. One that differs counts only if the difference lasts up to the wrong value.
"""

import contextlib
import copy
import functools
import operator
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export.graph_signature import OutputKind, OutputSpec, TensorArgument
from torch.utils._pytree import tree_leaves, tree_structure
from torch.utils.weak import WeakIdKeyDictionary
from torch_patches.checker.calls import named_parts, Trial
from torch_patches.checker.compare import Gap, gap, HALF
from torch_patches.checker.files import Onnx
from torch_patches.checker.judge import Fault
from torch_patches.checker.observe import named_inputs, observe, Run, state_of
from torch_patches.checker.reference import Reference
from torch_patches.checker.snapshot import Snapshot
from torch_patches.checker.source import (
    current_stack,
    Stack,
    stack_in,
    stack_lines,
    Watch,
)
from torch_patches.checker.steps import Module, prepare, Subject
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

    def gap(self, actual: Value, expected: Value) -> Gap:
        if actual.shape != expected.shape:
            return Gap(f"has shape {[*actual.shape]}, eager gives {[*expected.shape]}")
        found = gap(actual.sample, expected.sample, self.precision)
        return found or Gap("differs within the tolerance", 0)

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
                    hooks.enter_context(
                        module.register_forward_pre_hook(enter, prepend=True)
                    )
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
        origin = _origin(node)
        try:
            result = super().run_node(node)
        except Exception as error:
            vars(error).setdefault("model_stack", origin["stack"])
            raise
        if node.op == "get_attr":
            path = f"{self.path}{node.target}"
            origin = {"name": f"the tensor {path}", "module": path.rpartition(".")[0]}
        origin |= {"inputs": inputs, "is_view": getattr(node.target, "is_view", False)}
        is_passed_on = node.op != "call_function" or node.target is operator.getitem
        for tensor in filter(can_vary, tree_leaves(result)):
            if not (is_passed_on and tensor in self.known):
                self.known[tensor] = self.side.add(tensor, **origin)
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
    if not (blamed := _blame(ends["eager"], returned, eager, program)):
        return []
    culprit, text = blamed
    text += " in a sample" * (culprit.sample.shape != culprit.shape)
    return _notes(reference.model, culprit, text)


def locate_in_package(
    fault: Fault, program: Any, state: Snapshot, reference: Reference, folder: str
) -> list[str]:
    """Compiles the program again, to return what each operator gives."""
    graph_module = copy.deepcopy(program.graph_module)
    for node, original in zip(graph_module.graph.nodes, program.graph.nodes):
        node.name = original.name  # Stock renames one that is called `input`.
    signature = copy.deepcopy(program.graph_signature)
    output = graph_module.graph.output_node()
    nodes = [
        node
        for node in graph_module.graph.nodes
        if node.op == "call_function" and torch.is_tensor(node.meta.get("val"))
    ]
    output.args = ((*output.args[0], *nodes),)
    graph_module.recompile()
    signature.output_specs += [
        OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(node.name), None)
        for node in nodes
    ]
    state.restore()
    open_program = program._update(graph_module, signature)
    call_signature = open_program.module_call_graph[0].signature
    first = call_signature.out_spec.num_leaves
    call_signature.out_spec = tree_structure([0] * (first + len(nodes)))
    calls = []
    for step in ("module", "aoti"):
        state.restore()
        run = prepare(step, open_program, state, folder).run(fault.trial, Run())
        calls += run.calls[fault.place[0] :][:1]
    for index, node in enumerate(nodes if len(calls) == 2 else [], first):
        expected, actual = (call.outputs[f"output[{index}]"] for call in calls)
        if found := gap(actual, expected, reference.precision):
            return _notes(
                reference.model, Value.of(actual, **_origin(node)), found.text
            )
    return [
        "it does not differ if it returns each operator's result, so suspect a fusion"
    ]


def half_cast(subject: Module, model: torch.nn.Module) -> list[str]:
    """Where a program first computes in half precision, if it does so on every call."""
    for name, part in subject.module.named_modules():
        # Export names the regions of autocast so, and branches and loops otherwise.
        if isinstance(part, torch.fx.GraphModule) and re.fullmatch(
            r"(submod_\d+\.?)*", name
        ):
            for node in part.graph.nodes:
                dtype = getattr(node.meta.get("val"), "dtype", None)
                if dtype in HALF and node.op == "call_function" and node.users:
                    value = Value.of(torch.empty(0), **_origin(node))
                    return _notes(
                        model, value, f"gives {dtype}, which eager never uses"
                    )
    return []


def _notes(model: torch.nn.Module, culprit: Value, text: str) -> list[str]:
    modules = dict(model.named_modules(remove_duplicate=False))
    kind = type(modules.get(culprit.module, model)).__name__
    where = f"{culprit.module} ({kind})" if culprit.module else kind
    return [
        f"first differs in {where}: {culprit.name} {text}",
        *stack_lines(culprit.stack),
    ]


def _origin(node: torch.fx.Node) -> dict[str, Any]:
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    # A path may have dynamo's prefix, and the number of the call.
    module = re.sub(r"^L\['self'\]\.?|@\d+", "", paths[-1] if paths else "")
    stack = stack_in(node.meta.get("stack_trace") or "")
    return {"name": str(node.target), "module": module, "stack": stack}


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


def _differing(end: Value, program: Side) -> set[Value]:
    """The eager values that lead to `end`, back to those that the program has too."""
    differing, waiting = set(), [end]
    is_in_program = functools.cache(program.has)
    while waiting:
        value = waiting.pop()
        if value.name and value not in differing and not is_in_program(value):
            differing.add(value)
            waiting += value.inputs
    return differing


def _blame(
    end: Value, returned: list[Value], eager: Side, program: Side
) -> tuple[Value, str] | None:
    """The operator at fault, on either side, and how its result differs."""
    differing = _differing(end, program)
    # A view that only the eager model takes changes nothing yet.
    expected = min(differing, key=lambda v: (v.is_view, v.order), default=end)
    twins, sources = returned, [end]
    if differing:
        twins = [
            value
            for value in program.values
            if value.module == expected.module
            and value.stack[:1] in [(line,) for line in expected.stack]
        ]
        twins = [value for value in twins if not eager.has(value)] or twins
        sources = list(expected.inputs)
        for source in sources:
            sources += source.inputs if source in differing else []
    alike = [value for value in twins if value.shape == expected.shape] or twins[:1]
    if not alike:
        # The program has no such operator, or does not tell where its own come from.
        gaps = (eager.gap(value, expected) for value in program.like(expected))
        nearest = min(gaps, key=lambda g: g.norm, default=Gap("has another shape"))
        text = f"is not matched by the program, whose nearest value {nearest.text}"
        return (expected, text) if differing else None
    actual = culprit = min(alike, key=lambda value: eager.gap(value, expected).norm)
    found = eager.gap(actual, expected)
    # The program may have done something more to what the eager operator reads.
    while earlier := [
        (value, eager.gap(value, source))
        for value in culprit.inputs
        # Decomposition adds views of values that are right, such as of a weight.
        if not (
            value.is_view
            and value.stack == culprit.stack
            and all(map(eager.has, value.inputs))
        )
        for source in sources
        if value.shape == source.shape and not eager.has(value)
    ]:
        value, error = min(earlier, key=lambda pair: pair[1].norm)
        # One that is far more off is a term of the result, and no earlier form of it.
        is_comparable = value.shape == culprit.shape and not (
            culprit is actual and differing
        )
        if is_comparable and error.norm > 2 * found.norm:
            break
        culprit, found = value, error
    if not culprit.stack or (culprit is actual and differing):
        culprit.stack = expected.stack
    return culprit, found.text


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata
