"""Replays the paths of a forward as one function, with a cond for each branch."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, TYPE_CHECKING

import torch
import torch.fx.traceback as fx_traceback
from torch._export.branches.layouts import memory_order, permuted, unpermuted
from torch._export.branches.needs import needs_of_loop, needs_of_paths
from torch._export.branches.side import as_result, box, Operands, Side
from torch._export.branches.values import is_long_sum, owner
from torch._higher_order_ops.cond import cond_op
from torch._higher_order_ops.while_loop import while_loop_op
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true


if TYPE_CHECKING:
    from collections.abc import Iterator

    from torch._export.branches.conditions import Decision
    from torch._export.branches.path import Path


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

    def open(self, calls: list[tuple[Any, tuple[Any, ...]]]) -> None:
        for call in calls:
            self.replay(*call)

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
        first, side = self.paths[0], Side({}, [], is_outermost=True)
        for node, value in zip(first.graph.find_nodes(op="placeholder"), inputs):
            side.bind(node, value)
        written = (node for path in self.paths for node in path.written_from(1))
        state = [*dict.fromkeys(n.name for n in written if n.op == "placeholder")]
        targets, slots = dict(side.values), range(len(first.outputs))
        self.regions = _Regions()
        mark = first.segments[0].end or next(iter(first.loops))
        with fx_traceback.preserve_node_meta(), _at_branch(mark):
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
        self._replay(path, segment.nodes, side, segment.assertions)
        if segment.end is None:
            return {slot: self._result(path, side, slot) for slot in wanted}
        condition = side.get(path, segment.end.args[0])
        true = [p for p in paths if p.decisions[depth].answer]
        false = [p for p in paths if not p.decisions[depth].answer]
        # This trace may know more than those of the paths did.
        for taken, holds in ((true, condition), (false, torch.sym_not(condition))):
            if taken and statically_known_true(holds):
                return self._run(taken, depth + 1, side, wanted)
        with _at_branch(segment.end):
            if true and false:
                return self._cond(condition, true, false, depth + 1, side, wanted)
            side = self._rule_out_other_side(condition, paths, depth + 1, side, wanted)
            return self._run(paths, depth + 1, side, wanted)

    def _replay(
        self, path: Path, nodes: list[Node], side: Side, assertions: Any
    ) -> None:
        waiting, done = side.check(assertions), set()
        for node in nodes:
            if node in path.loops:
                with _at_branch(node):
                    self._loop(path, node, side, waiting)
                done.update(path.loops[node].nodes)
            elif node.op == "call_function" and node not in done:
                with fx_traceback.set_current_meta(node):
                    if not self.regions.replay(node.target, node.args):
                        count = len(side.values)
                        side.replay(path, node)
                        if len(side.values) > count + 1:  # It brought a new symbol.
                            waiting = side.check(waiting)

    def _loop(self, path: Path, mark: Node, outer: Side, assertions: Any) -> None:
        loop = path.loops[mark]
        index, *nodes = loop.nodes
        needs = needs_of_loop(outer.values, loop, assertions)
        written = [outer.values[name] for name in needs.written]
        values = dict(outer.values)
        if not any(t.is_floating_point() or t.is_complex() for t in written):
            # No gradient can pass, and with one the loop would keep each step's results.
            tensors = [n for n in needs.nodes if torch.is_tensor(values[n])]
            values |= {
                n: values[n].detach() for n in tensors if values[n].requires_grad
            }
        names = [name for name in needs.names if name not in needs.written]
        operands = Operands(values, names)
        count = box(outer.get(path, mark.args[0]))
        orders = [*map(memory_order, written)]
        ordered = map(permuted, written, orders)
        dense = torch.contiguous_format
        carried = (box(0), *(t.clone(memory_format=dense) for t in ordered))
        regions = self.regions.close()

        @_at_branch(mark)
        def goes_on(step: torch.Tensor, *arguments: Any) -> torch.Tensor:
            return step < arguments[-1]

        @_at_branch(mark)
        def body(step: torch.Tensor, *arguments: Any) -> tuple[torch.Tensor, ...]:
            copies = [t.clone() for t in arguments[: len(written)]]
            side = Side(operands.inside(arguments[len(written) :], names), [], False)
            side.unbox(values)
            side.values.update(zip(needs.written, map(unpermuted, copies, orders)))
            side.values[index.name] = step.reshape(1).to(index.meta["val"].device)
            self.regions.open(regions)
            self._replay(path, nodes, side, assertions)
            self.regions.close()
            return step + 1, *copies

        _, *results = while_loop_op(goes_on, body, carried, (*operands.values, count))
        self.regions.open(regions)
        for tensor, result in zip(written, map(unpermuted, results, orders)):
            tensor.copy_(result)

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
        holds = condition if taken.answer else torch.sym_not(condition)
        torch.ops.aten._assert_async.msg(
            box(holds), "; or ".join(dict.fromkeys(messages))
        )
        if statically_known_true(torch.sym_not(holds)):
            return side
        # An assertion on an old symbol would move up to it, and fail before that one.
        side.follows_branch = True
        needs = needs_of_paths(side.values, paths, depth, wanted)
        facts = paths[0].segments[depth].facts
        learnt = side.symbols_of(facts)
        if learnt.isdisjoint(needs.symbols):
            for symbol in learnt:
                side.values.pop(symbol, None)
            return side
        return side.renewed(needs, wanted, facts)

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
        needs = needs_of_paths(outer.values, paths, depth, passed)
        numbers = [outer.values[symbol] for symbol in needs.symbols]
        if any(
            isinstance(n, torch.SymInt) and is_long_sum(n.node.expr) for n in numbers
        ):
            outer = outer.renewed(
                needs, passed
            )  # or the operands would have each symbol
        operands = Operands(outer.values, needs.names)
        regions = self.regions.close()

        def subgraph(own: list[Path]) -> Any:
            @_at_branch(own[0].segments[depth - 1].end)
            def run(*arguments: Any) -> tuple[torch.Tensor, ...]:
                own_needs = needs_of_paths(outer.values, own, depth, passed, written)
                names = [*own_needs.names, *(s for s in passed if isinstance(s, str))]
                side = Side(operands.inside(arguments, names), outer.facts, False)
                for name in own_needs.written:
                    side.values[name] = side.values[name].clone()
                side.renew(own_needs, outer, own[0].segments[depth].facts)
                self.regions.open(regions)
                values = self._run(own, depth, side, passed)
                self.regions.close()
                return tuple(as_result(values[slot]) for slot in passed)

            return run

        sides = subgraph(true), subgraph(false)
        values = cond_op(condition, *sides, operands.values)
        return results | dict(zip(passed, values))
