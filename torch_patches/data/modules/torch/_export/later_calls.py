"""Finds out whether a program's later calls give the outputs of the model's.

A copy stands for most assignments. Where it might not, export traces several calls of
the model in a row, and compares them with as many calls of the program.
"""

import copy
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch._export.state_assignments import (
    entries,
    Findings,
    findings,
    layout,
    op_name,
    reachable,
)
from torch._export.value_numbering import Cell, Run
from torch.export.dynamic_shapes import Dim
from torch.fx.experimental.symbolic_shapes import free_symbols


__all__ = ["check_later_calls", "containers_restored"]

_MOST_CALLS, _LONG = 32, 1 << 20
_TABLES = list, deque, dict
_READS_NO_ELEMENT = "_assert_tensor_metadata", "sym_numel", "sym_size"
_WARM_UP = "or call the model once before export"
_REASONS = {
    "unset": f"it holds no value yet. Register it with an initial value, {_WARM_UP}",
    "shared": "it shares memory with another name. Give each its own tensor",
    "expanded": "its elements share memory. Register a contiguous tensor",
    "alias": "it makes two names share a tensor that is written to. Assign a clone()",
    "flag": f"a plain attribute changes with it. Keep that in a buffer, {_WARM_UP}",
    "attribute": "a program keeps no state in a plain attribute. Register a buffer",
}
_MISMATCH = "Later calls would not match the model's"
_CHANGES = "it changes {}. Give it its final form before export, or pass it to forward"


class _Log:
    """Stands in for a container that grows, so that reading an older entry fails."""

    latest: Any = None

    def __getitem__(self, key: Any) -> Any:
        if self.latest is None or self.latest[0] != key:
            raise RuntimeError("forward reads what an earlier call stored")
        return self.latest[1]

    def __setitem__(self, key: Any, item: Any) -> None:
        self.latest = key, item

    def append(self, item: Any) -> None:
        self[-1] = item

    def extend(self, items: Any) -> "_Log":
        self.latest = None
        return self

    __add__ = __iadd__ = extend


class _Calls(torch.nn.Module):
    """Calls a model once for each list of inputs, and returns its state after each."""

    def __init__(self, found: Findings, spec: Any, long: Any, logs: set[str]) -> None:
        super().__init__()
        self.model, self.spec, self.watched = found.model, spec, [*found.doubts]
        self.long, self.logs, self.held_fixed = [], logs, found.read_once
        for fqn, shape in long.items():
            path, _, name = fqn.rpartition(".")
            self.long.append((self.model.get_submodule(path), name, shape))

    def forward(self, calls: list[list[Any]]) -> Any:
        results: list[Any] = []
        for inputs in calls:
            # State that grows may come to matter only once it is long.
            for module, name, shape in self.long if len(results) == 2 else ():
                setattr(module, name, getattr(module, name).new_empty(shape))
            inputs = [
                calls[0][index] if index in self.held_fixed else leaf
                for index, leaf in enumerate(inputs)
            ]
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
        attributes = filter(torch.is_tensor, dict(reachable(model)).values())
        self.layouts = set(map(layout, (*self.state.values(), *attributes)))
        known = artifact.aten.constants | self.state
        specs = artifact.aten.sig.input_specs
        self.lifted = [known[spec.target] for spec in specs if spec.target is not None]
        nodes = self.gm.graph.find_nodes(op="placeholder")[len(self.lifted) :]
        self.placeholders, self.held_fixed = nodes, frozenset[int]()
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
            number = first + call
            if index in self.held_fixed:
                number = 1
                self.call_of |= dict.fromkeys(
                    self.call_of.keys() & free_symbols(val), 1
                )
            key = "input", number, index % self.width
            cells.append(Cell(self.value(key, val, number), val))
        nodes = self.gm.graph.output_node().args[0]
        results = zip(nodes, self.run(self.gm, cells))
        values = {node: cell.read() for node, cell in results if isinstance(cell, Cell)}
        self.extents = True
        return [self.operand(node, values, is_element=True) for node in nodes]


def _read_once(eager: _Program) -> frozenset[int]:
    """The arguments that only the first call reads, if later calls read others."""
    first, later = set[int](), set[int]()
    for index, node in enumerate(eager.placeholders):
        is_read = any(op_name(user) not in _READS_NO_ELEMENT for user in node.users)
        if is_read and torch.is_tensor(node.meta["val"]):
            (first if index < eager.width else later).add(index % eager.width)
    return frozenset(first - later if later else ())


def _may_shrink(eager: _Program, traced: Any) -> bool:
    """Whether a trace also holds for calls that get shorter and shorter."""
    call_of, guards = dict(eager.symbols), traced.fake_mode.shape_env.guards
    sizes = {symbol: _LONG >> call % 16 for symbol, call in eager.symbols}
    exprs = (g.expr for g in guards if g.expr.free_symbols <= call_of.keys())
    tests = (e for e in exprs if len({call_of[s] for s in e.free_symbols}) > 1)
    return len(call_of) == len(eager.symbols) and all(e.subs(sizes) for e in tests)


def _compare(program: _Program, eager: _Program, traced: Any, vary: bool) -> Any:
    """Whether the outputs match, how the state differs after each call, and the state."""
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


def _restore(table: Any, old: list[tuple[Any, Any]]) -> None:
    if [id(item) for _, item in entries(table)] != [id(item) for _, item in old]:
        for key, _ in reversed(entries(table)):
            del table[key]
        if isinstance(table, dict):
            table.update(dict(old))
        else:
            table.extend(item for _, item in old)


def _tables(model: torch.nn.Module) -> list[tuple[str, Any]]:
    held = reachable(model)[::-1]
    return [*{id(t): (n, t) for n, t in held if issubclass(type(t), _TABLES)}.values()]


@contextmanager
def containers_restored(model: torch.nn.Module) -> Iterator[None]:
    """Puts back the plain attributes of the modules, and what their containers held."""
    saved = [(table, entries(table)) for _, table in _tables(model)]
    try:
        yield
    finally:
        for table, old in saved:
            _restore(table, old)


def _trace(export: Any, found: Findings, logs: Any = (), **options: Any) -> Any:
    """Stands in for ``logs``. Leaves a model that is in doubt as it found it."""
    tables = _tables(found.model)
    saved = [(t, entries(t)) for _, t in tables]
    for name, table in tables if logs else ():
        for key, _ in entries(table):
            if f"{name}.{key}".strip(".") in logs:
                table[key] = _Log()
    token = findings.set(found)
    try:
        if found.writes_back and not found.left_out:
            return export(**options)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the first trace gave them
            return export(**options)
    finally:
        findings.reset(token)
        if found.doubts or found.attributes or not found.writes_back:
            for table, old in saved:
                _restore(table, old)


def _grown(model: torch.nn.Module, names: Any) -> set[str]:
    """The containers in which ``names`` are new."""
    held, grown = dict(reversed(reachable(model))), set()
    for name in names - held.keys():
        while name not in held:
            name = name.rpartition(".")[0]
        grown.add(name)
    return {name for name in grown if isinstance(held[name], (*_TABLES, tuple))}


def _trace_calls(
    export: Any, model: _Calls, first: _Program, scales: list[int], options: Any
) -> tuple[Any, Any]:
    """Traces a call for each scale, which multiplies the dynamic sizes."""

    def dims(val: Any) -> Any:
        if isinstance(val, torch.Tensor):
            return [Dim.AUTO if free_symbols(n) else Dim.STATIC for n in val.shape]
        return Dim.AUTO if isinstance(val, torch.SymInt) else None

    def another(leaf: Any, val: Any, scale: int) -> Any:
        if not torch.is_tensor(leaf):
            return leaf * scale if isinstance(val, torch.SymInt) else leaf
        t = copy.deepcopy(leaf.detach())
        if scale > 1:
            t = t.repeat([scale if free_symbols(n) else 1 for n in val.shape])
        return t.requires_grad_(leaf.requires_grad)

    leaves = pytree.tree_leaves((options["args"], options["kwargs"]))
    vals = [val for _, val in first.inputs]
    args = ([[another(*pair, k) for pair in zip(leaves, vals)] for k in scales],)
    options = dict(options, mod=model, args=args, kwargs={})
    options["orig_in_spec"] = pytree.tree_structure((args, {}))
    options["preserve_module_call_signature"] = ()
    if options["dynamic_shapes"]:
        options["dynamic_shapes"] = ([[*map(dims, vals)]] * len(scales),)
    later = Findings(model.model, writes_back=False)
    return _trace(export, later, model.logs, **options), later.attributes.keys()


def _refusal(found: Findings, names: Any, cause: str) -> RuntimeError:
    public_first = sorted(found.attributes, key=lambda name: "._" in f".{name}")
    doubts = found.doubts or dict.fromkeys(public_first, "attribute")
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
    names = set(found.attributes)
    logs = _grown(found.model, names)

    def trace(scales: list[int]) -> Any:
        model, width = _Calls(found, spec, long, logs), spec.num_leaves
        program = _Program(artifact, found.model, width, {})
        program.held_fixed = found.read_once
        try:
            traced, assigned = _trace_calls(export, model, program, scales, options)
        except Exception as error:
            return error
        eager = _Program(traced, model, width, program.numbers)
        for symbol, call in eager.symbols:  # Sizes are compared at the example's.
            traced.fake_mode.shape_env.backed_var_to_val[symbol] //= scales[call]
        vary = _may_shrink(eager, traced)
        return *_compare(program, eager, traced, vary), program, eager, assigned, vary

    while True:
        result = trace([1] * count)
        if logs and (isinstance(result, Exception) or not result[0]):
            logs, result = set(), None
        if isinstance(result := result or trace([1] * count), Exception):
            if not found.doubts and isinstance(trace([1]), Exception):
                return artifact  # The state is not what stands in the way.
            raise _refusal(found, (), "A later call cannot be traced") from result
        matches, (*earlier, stage), states, program, eager, assigned, vary = result
        # What the model assigns once, the program can compute on each call.
        once = frozenset(n for n in found.doubts if stage.get(n) == "fixed")
        if not matches and once - found.left_out:
            found = Findings(found.model, once | found.left_out)
            artifact = _trace(export, found, **options)
            continue
        # A decoder keeps what it made of its encoder's output, and ignores that argument
        # from then on. The program has to match as long as the argument stays the same.
        if not (matches or found.doubts or found.read_once) and _read_once(eager):
            found.read_once = _read_once(eager)
            continue
        if not matches:
            raise _refusal(found, stage, _MISMATCH)
        was_long, long = bool(long), {}
        for name in states[0].keys() & states[1].keys():
            old, new = (state[name][1][0] for state in states[:2])
            if old != new and len(old) == len(new):
                long[name] = [n if m == n else _LONG for m, n in zip(old, new)]
        # Once the state differs as it did before, and has reached no further attribute,
        # later calls can show nothing new.
        if stage in earlier and (was_long or not long) and assigned <= names:
            break
        logs |= _grown(found.model, assigned - names)
        names |= assigned
        if (count := count * 2) > _MOST_CALLS:
            raise _refusal(found, stage, "Its state does not settle")
    # A shorter call would take another branch, if the model takes two lengths at all.
    if not vary and isinstance(result := trace([2, 1]), tuple) and not result[0]:
        raise _refusal(found, stage, _MISMATCH)
    if found.read_once:
        ignored = ", ".join(
            program.placeholders[i].name for i in sorted(found.read_once)
        )
        warnings.warn(
            f"The model reads {ignored} in its first call only, and keeps the result in "
            "a plain attribute. The exported program reads it in each call, so give it "
            "the same value for as long as the model would keep it.",
            stacklevel=2,
        )
    repeated = {name for name in once if states[-1][name][0].number in program.used}
    if lost := ", ".join(n for n in stage if n in program.state and n not in repeated):
        message = f"The exported program does not keep {lost} as the model does."
        warnings.warn(f"{message} No later output depends on it.", stacklevel=2)
    return artifact
