"""Replays the paths of a forward as one function, with a cond for each branch."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, TYPE_CHECKING

import torch
import torch.fx.traceback as fx_traceback
from torch._export.branches.path import owner, Path, unbacked
from torch._export.branches.side import box, Needs, Side
from torch._higher_order_ops.cond import cond_op
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.fx import Node


if TYPE_CHECKING:
    from collections.abc import Iterator

    from torch._export.branches.conditions import Decision


__all__ = ["Join"]

# The position of an output, or the name of an input that is written to.
_Slot = int | str


class _Regions:
    """The no_grad and autocast regions that are open. A subgraph needs whole ones."""

    def __init__(self) -> None:
        self.grad_at_start = torch.is_grad_enabled()
        self.autocasts: list[tuple[tuple[Any, ...], Any]] = []

    def replay(self, target: Any, args: tuple[Any, ...]) -> bool:
        if target is _enter_autocast:
            self.autocasts.append((args, torch.autocast(*args).__enter__()))
        elif target is _exit_autocast:
            self.autocasts.pop()[1].__exit__(None, None, None)
        elif target is torch._C._set_grad_enabled:
            if args[0] != torch.is_grad_enabled():
                torch._C._set_grad_enabled(*args)
        else:
            return False
        return True

    def close(self) -> list[tuple[Any, tuple[Any, ...]]]:
        """Returns the calls that open them again."""
        calls = [(torch._C._set_grad_enabled, (torch.is_grad_enabled(),))]
        calls += [(_enter_autocast, args) for args, _ in self.autocasts]
        while self.autocasts:
            self.replay(_exit_autocast, ())
        self.replay(torch._C._set_grad_enabled, (self.grad_at_start,))
        return calls


@contextmanager
def _at_branch(mark: Node) -> Iterator[None]:
    """New nodes get the branch's line. They hold the rest of forward, so are the root's."""
    stack = dict(list(mark.meta["nn_module_stack"].items())[:1])
    mark.meta = {"stack_trace": mark.meta.get("stack_trace"), "nn_module_stack": stack}
    with fx_traceback.set_current_meta(mark):
        yield


def _is_same(paths: list[Path], slot: int, depth: int, written: Any) -> bool:
    """Whether all paths return one constant, or one value from before a segment."""
    outputs = [(path, path.outputs[slot]) for path in paths]
    for path, output in outputs:
        if isinstance(output, Node):
            if path.depth[output] >= depth or owner(output).name in written:
                return False
    return len({(type(output), repr(output)) for _, output in outputs}) == 1


class Join:
    def __init__(
        self, paths: list[Path], failures: dict[tuple[Decision, ...], str]
    ) -> None:
        self.paths, self.failures = paths, failures

    def __call__(self, inputs: list[Any]) -> list[Any]:
        first, side = self.paths[0], Side({}, [])
        for node, value in zip(first.graph.find_nodes(op="placeholder"), inputs):
            side.bind(node, value)
        written = (node for path in self.paths for node in path.written_from(1))
        state = [*dict.fromkeys(n.name for n in written if n.op == "placeholder")]
        targets, slots = dict(side.values), range(len(first.outputs))
        self.regions = _Regions()
        with fx_traceback.preserve_node_meta(), _at_branch(first.segments[0].end):
            results = self._run(self.paths, 0, side, [*slots, *state])
            outputs = [self._output(slot, results[slot]) for slot in slots]
            for name in state:
                if (new := results[name]) is not (old := targets[name]):
                    (old.detach() if old.requires_grad else old).copy_(new.detach())
        return outputs

    def _output(self, slot: int, value: Any) -> Any:
        outputs = [(path, path.outputs[slot]) for path in self.paths]
        if not isinstance(value, torch.Tensor):
            return value
        if not isinstance(getattr(outputs[0][1], "meta", {}).get("val"), torch.Tensor):
            return value.item()
        # Each result of cond requires grad if any operand does.
        if value.requires_grad and all(path.is_detached[n] for path, n in outputs):
            return value.detach()
        return value

    def _run(
        self, paths: list[Path], depth: int, side: Side, wanted: list[_Slot]
    ) -> dict[_Slot, Any]:
        """From segment ``depth``, which ``paths`` share, to the end."""
        path = paths[0]
        segment = path.segments[depth]
        side.check(segment.facts)
        waiting = side.check(segment.assertions)
        for node in segment.nodes:
            if node.op != "call_function":
                continue
            with fx_traceback.set_current_meta(node):
                if not self.regions.replay(node.target, node.args):
                    count = len(side.values)
                    side.replay(path, node)
                    if len(side.values) > count + 1:  # It brought a new symbol.
                        waiting = side.check(waiting)
        if segment.end is None:
            return {slot: self._result(path, side, slot) for slot in wanted}
        condition = side.get(path, segment.end.args[0])
        true = [p for p in paths if p.decisions[depth].answer]
        false = [p for p in paths if not p.decisions[depth].answer]
        with _at_branch(segment.end):
            if true and false:
                return self._cond(condition, true, false, depth + 1, side, wanted)
            side = self._rule_out_other_side(condition, paths, depth + 1, side, wanted)
            return self._run(paths, depth + 1, side, wanted)

    def _result(self, path: Path, side: Side, slot: _Slot) -> Any:
        if isinstance(slot, str):
            return side.values[slot]
        return side.get(path, path.outputs[slot])

    def _rule_out_other_side(
        self, condition: Any, paths: list[Path], depth: int, side: Side, wanted: Any
    ) -> Side:
        *before, taken = paths[0].decisions[:depth]
        other = (*before, taken._replace(answer=not taken.answer))
        messages = [m for route, m in self.failures.items() if route[:depth] == other]
        holds = box(condition if taken.answer else torch.sym_not(condition))
        torch.ops.aten._assert_async.msg(holds, "; or ".join(dict.fromkeys(messages)))
        # An assertion on an old symbol would move up to it, and fail before that one.
        needs = Needs(paths, depth, side, wanted)
        facts = paths[0].segments[depth].facts
        learnt = unbacked(symbol for fact in facts for symbol in fact.free_symbols)
        if learnt.isdisjoint(needs.symbols):
            for symbol in learnt:
                side.values.pop(symbol, None)
            return side
        names = [
            *needs.nodes,
            *needs.symbols,
            *filter(side.values.__contains__, wanted),
        ]
        inner = Side({name: side.values[name] for name in names}, side.facts)
        inner.is_outermost = side.is_outermost
        inner.renew(needs, side)
        return inner

    def _cond(
        self,
        condition: Any,
        true: list[Path],
        false: list[Path],
        depth: int,
        outer: Side,
        wanted: list[_Slot],
    ) -> dict[_Slot, Any]:
        paths = true + false
        written = {node.name for path in paths for node in path.written_from(depth)}
        passed = [
            slot
            for slot in wanted
            if slot in written
            or (isinstance(slot, int) and not _is_same(paths, slot, depth, written))
        ]
        # With no result it would be dropped, and with it the errors of its sides.
        outputs = enumerate(paths[0].outputs)
        passed = passed or [
            i for i, o in outputs if i in wanted and isinstance(o, Node)
        ]
        results = {
            s: self._result(paths[0], outer, s) for s in wanted if s not in passed
        }
        needs = Needs(paths, depth, outer, passed)
        regions = self.regions.close()
        given = {name: outer.values[name] for name in [*needs.symbols, *needs.nodes]}
        operands: dict[Any, Any] = {}
        keys: dict[Any, Any] = {}
        for name, value in given.items():
            if isinstance(value, (torch.SymFloat, torch.SymBool, torch.SymInt)):
                keys[name] = value.node.expr
            elif isinstance(value, torch.Tensor):
                keys[name] = id(value)
            if name in keys and keys[name] not in operands:
                is_operand = isinstance(value, (torch.Tensor, torch.SymInt))
                operands[keys[name]] = value if is_operand else box(value)

        def subgraph(own: list[Path]) -> Any:
            @_at_branch(own[0].segments[depth - 1].end)
            def run(*arguments: Any) -> tuple[torch.Tensor, ...]:
                inputs = dict(zip(operands, arguments))
                own_needs = Needs(own, depth, outer, passed, written)
                names = [*own_needs.symbols, *own_needs.nodes]
                names += [slot for slot in passed if isinstance(slot, str)]
                values = {n: inputs[keys[n]] if n in keys else given[n] for n in names}
                side = Side(values, outer.facts)
                side.is_outermost = False
                for name in own_needs.written:
                    values[name] = values[name].clone()
                side.renew(own_needs, outer)
                for call in regions:
                    self.regions.replay(*call)
                values = self._run(own, depth, side, passed)
                self.regions.close()
                # The sides must agree on the layout, and return no input.
                dense = torch.contiguous_format
                return tuple(box(values[s]).clone(memory_format=dense) for s in passed)

            return run

        if not isinstance(condition, torch.SymBool):  # This trace knows more.
            condition = box(condition)
        sides = subgraph(true), subgraph(false)
        values = cond_op(condition, *sides, tuple(operands.values()))
        return results | dict(zip(passed, values))
