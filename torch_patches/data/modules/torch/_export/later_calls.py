"""Finds out whether a program's later calls give the outputs of the model's.

A copy stands for most assignments. Where it might not, export traces several calls of
the model in a row, and compares them with as many calls of the program.
"""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch._export.state_assignments import Findings, findings, layout, plain_attributes
from torch._export.value_numbering import Cell, Run
from torch.export.dynamic_shapes import Dim
from torch.fx.experimental.symbolic_shapes import free_symbols


__all__ = ["check_later_calls"]

_MOST_CALLS, _LONG = 32, 1 << 20
_WARM_UP = "or call the model once before export"
_REASONS = {
    "unset": f"it holds no value yet. Register it with an initial value, {_WARM_UP}",
    "shared": "it shares memory with another name. Give each its own tensor",
    "expanded": "its elements share memory. Register a contiguous tensor",
    "alias": "it makes two names share a tensor that is written to. Assign a clone()",
    "flag": f"a plain attribute changes with it. Keep that in a buffer, {_WARM_UP}",
    "attribute": "a program keeps no state in a plain attribute. Register a buffer",
}
_CHANGES = "it changes {}. Give it its final form before export, or pass it to forward"


class _Calls(torch.nn.Module):
    """Calls a model once for each list of inputs, and returns its state after each."""

    def __init__(self, found: Findings, spec: Any, long: dict[str, list[int]]) -> None:
        super().__init__()
        self.model, self.spec, self.watched = found.model, spec, [*found.doubts]
        self.long = []
        for fqn, shape in long.items():
            path, _, name = fqn.rpartition(".")
            self.long.append((self.model.get_submodule(path), name, shape))

    def forward(self, calls: list[list[Any]]) -> Any:
        results: list[Any] = []
        for inputs in calls:
            # State that grows may come to matter only once it is long.
            for module, name, shape in self.long if len(results) == 2 else ():
                setattr(module, name, getattr(module, name).new_empty(shape))
            args, kwargs = pytree.tree_unflatten(inputs, self.spec)
            outputs = pytree.tree_leaves(self.model(*args, **kwargs))
            outputs = [t.clone() if isinstance(t, torch.Tensor) else t for t in outputs]
            results.append((outputs, self._snapshot(self.model, "")))
        return results

    def _snapshot(self, module: torch.nn.Module, prefix: str) -> dict[str, Any]:
        # Dynamo may refuse named_buffers() of a module that was assigned to.
        state = [p for p in module._parameters.items() if prefix + p[0] in self.watched]
        state += list(module._buffers.items())
        clones = {prefix + name: t.clone() for name, t in state if t is not None}
        for name, child in module._modules.items():
            if child is not None:
                clones.update(self._snapshot(child, f"{prefix}{name}."))
        return clones


class _Program(Run):
    """A traced graph with its state. One call of the model has ``width`` inputs."""

    def __init__(self, artifact: Any, model: Any, width: int, numbers: Any) -> None:
        super().__init__(numbers)
        self.gm, self.width, self.cells = artifact.aten.gm, width, dict[object, Cell]()
        self.state = dict(model.named_parameters(remove_duplicate=False))
        self.state |= dict(model.named_buffers(remove_duplicate=False))
        attributes = plain_attributes(model).values()
        self.layouts = set(map(layout, (*self.state.values(), *attributes)))
        known = artifact.aten.constants | self.state
        specs = artifact.aten.sig.input_specs
        self.lifted = [known[spec.target] for spec in specs if spec.target is not None]
        nodes = self.gm.graph.find_nodes(op="placeholder")[len(self.lifted) :]
        self.inputs = [(i // width, node.meta["val"]) for i, node in enumerate(nodes)]
        self.symbols = {
            (symbol, call)
            for call, val in self.inputs
            if isinstance(val, (torch.Tensor, torch.SymInt))
            for symbol in free_symbols(val)
        }

    def held(self, t: Any) -> Cell:
        if (key := layout(t)) not in self.cells:
            # Each call may make its own copy of a literal.
            is_plain = type(t) is torch.Tensor and not t.is_meta and len(key) > 1
            is_literal = is_plain and key not in self.layouts
            name = (self.form(t), hash(str(t.tolist()))) if is_literal else key
            self.cells[key] = Cell(self.value(name, t), t)
        return self.cells[key]

    def call(self, first: int, sizes_vary: bool) -> list[Any]:
        self.call_of = {s: first + call for s, call in self.symbols if sizes_vary}
        cells = [self.held(t) for t in self.lifted]
        for index, (call, val) in enumerate(self.inputs):
            key = "input", first + call, index % self.width
            cells.append(Cell(self.value(key, val, first + call), val))
        nodes = self.gm.graph.output_node().args[0]
        results = zip(nodes, self.run(self.gm, cells))
        values = {node: cell.read() for node, cell in results if isinstance(cell, Cell)}
        return [self.operand(node, values, is_element=True) for node in nodes]


def _compare(program: _Program, eager: _Program, traced: Any) -> tuple[bool, Any, Any]:
    """Whether the outputs match, how the state differs after each call, and the state."""
    # Outputs must not depend on the sizes of earlier calls, unless forward compares them
    # with this call's: it may refill a table that has another length, or is too short.
    call_of, guards = dict(eager.symbols), traced.fake_mode.shape_env.guards
    calls = {g.expr: {call_of.get(s) for s in g.expr.free_symbols} for g in guards}
    tests = [expr for expr in calls if len(calls[expr] - {None}) > 1]
    vary = len(call_of) == len(eager.symbols) and not any(e.is_Equality for e in tests)
    eager.extents = program.extents = not tests
    results = pytree.tree_unflatten(eager.call(1, vary), traced.out_spec)
    matches, stages, states = True, [], [state for _, state in results]
    for call, (outputs, state) in enumerate(results, start=1):
        matches &= program.call(call, vary) == outputs
        kept = {n: program.held(t).read().number for n, t in program.state.items()}
        stage: dict[str, object] = {}
        for name, (value, _) in state.items():
            is_fixed = state[name] == states[max(call - 2, 0)].get(name)
            if value.number != kept.get(name):
                age = value.call and call + 1 - value.call
                stage[name] = "fixed" if is_fixed and age != 1 else (value.dtype, age)
        stages.append(stage)
    return matches, stages, states


def _trace(export: Any, found: Findings | None, **options: Any) -> Any:
    token = findings.set(found)
    try:
        return export(**options)
    finally:
        findings.reset(token)


def _trace_calls(
    export: Any, model: _Calls, first: _Program, count: int, options: Any
) -> Any:
    def dims(val: Any) -> Any:
        if isinstance(val, torch.Tensor):
            return [Dim.AUTO if free_symbols(n) else Dim.STATIC for n in val.shape]
        return Dim.AUTO if isinstance(val, torch.SymInt) else None

    def another(t: torch.Tensor) -> torch.Tensor:
        return copy.deepcopy(t.detach()).requires_grad_(t.requires_grad)

    leaves = pytree.tree_leaves((options["args"], options["kwargs"]))
    args = (pytree.tree_map_only(torch.Tensor, another, [leaves] * count),)
    options = dict(options, mod=model, args=args, kwargs={})
    options["orig_in_spec"] = pytree.tree_structure((args, {}))
    options["preserve_module_call_signature"] = ()
    if options["dynamic_shapes"]:
        options["dynamic_shapes"] = ([[dims(val) for _, val in first.inputs]] * count,)
    return _trace(export, None, **options)


def _traces_once(export: Any, model: _Calls, first: _Program, options: Any) -> bool:
    try:
        _trace_calls(export, model, first, 1, options)
    except Exception:
        return False
    return True


def _refusal(found: Findings, names: Any, cause: str) -> RuntimeError:
    doubts = found.doubts or dict.fromkeys(found.attributes, "attribute")
    name = next((name for name in doubts if name in names), next(iter(doubts)))
    what = "first use of" if doubts[name] == "unset" else "assignment to"
    reason = _REASONS.get(doubts[name], _CHANGES.format(doubts[name]))
    return RuntimeError(f"Cannot export the {what} {name}: {reason}. {cause}.")


def check_later_calls(export: Callable[..., Any], **options: Any) -> Any:
    """Calls ``export``, and refuses a program whose later calls would be wrong."""
    artifact = _trace(export, found := Findings(options["mod"]), **options)
    if not (found.doubts or found.attributes):
        return artifact
    spec = pytree.tree_structure((options["args"], options["kwargs"]))
    # An alias may pass from name to name before a write shows it.
    count = min(2 + [*found.doubts.values()].count("alias"), 8)
    long: dict[str, list[int]] = {}
    while True:
        model = _Calls(found, spec, long)
        program = _Program(artifact, found.model, spec.num_leaves, {})
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the first trace gave them
            try:
                traced = _trace_calls(export, model, program, count, options)
            except Exception as error:
                if not (found.doubts or _traces_once(export, model, program, options)):
                    return artifact  # The state is not what stands in the way.
                raise _refusal(found, (), "A later call cannot be traced") from error
            eager = _Program(traced, model, spec.num_leaves, program.numbers)
            matches, (*earlier, stage), states = _compare(program, eager, traced)
            # What the model assigns once, the program can compute on each call.
            once = frozenset(n for n in found.doubts if stage.get(n) == "fixed")
            if not matches and once - found.left_out:
                found = Findings(found.model, once | found.left_out)
                artifact = _trace(export, found, **options)
                continue
        if not matches:
            raise _refusal(found, stage, "Later calls would not match the model's")
        was_long, long = bool(long), {}
        for name in states[0].keys() & states[1].keys():
            old, new = (state[name][1][0] for state in states[:2])
            if old != new and len(old) == len(new):
                long[name] = [n if m == n else _LONG for m, n in zip(old, new)]
        # Once the state differs as it did before, later calls can show nothing new.
        if stage in earlier and (was_long or not long):
            break
        if (count := count * 2) > _MOST_CALLS:
            raise _refusal(found, stage, "Its state does not settle")
    repeated = {name for name in once if states[-1][name][0].number in program.used}
    if lost := ", ".join(n for n in stage if n in program.state and n not in repeated):
        message = f"The exported program does not keep {lost} as the model does."
        warnings.warn(f"{message} No later output depends on it.", stacklevel=2)
    return artifact
