"""Traces ``for row in tensor`` of data-dependent length, where one step stands for all.

That holds if a step leaves Python's state as it found it, and hands on nothing but writes
to tensors. Two steps are traced, which also shows state that is out of sight.
"""

from __future__ import annotations

import dis
import itertools
from typing import Any, NamedTuple, TYPE_CHECKING

import torch
from torch._export.branches.values import aliased, is_itself, owner
from torch._export.state_assignments import entries, reachable, state_of
from torch._subclasses._tensor_writes import written_nodes
from torch.fx.node import map_arg
from torch.types import py_sym_types
from torch.utils._python_dispatch import _disable_current_modes


if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType

    from torch.fx import Graph, Node


__all__ = ["fold_loops", "is_for_statement", "Loop", "loop_step", "rows", "UnevenLoop"]


class UnevenLoop(RuntimeError):
    def __init__(self, place: str, cause: str) -> None:
        super().__init__(
            f"Cannot export the loop on data at {place}: {cause}. Let each step only write "
            "to tensors in place, or use torch.while_loop."
        )
        self.place = place


def loop_step(count: object, place: str) -> None:
    """Marks in a graph the start of each of the two steps, and then their end."""


def is_for_statement(frame: FrameType) -> bool:
    """Otherwise what iterates, such as ``zip`` or ``list``, could count the steps."""
    following = (
        i for i in dis.get_instructions(frame.f_code) if i.offset >= frame.f_lasti
    )
    names = (i.opname for i in following if i.opname != "EXTENDED_ARG")
    return list(itertools.islice(names, 2)) == ["GET_ITER", "FOR_ITER"]


def _python_state(frame: FrameType, names: list[str], model: Any) -> list[Any]:
    found = [frame.f_locals.get(name) for name in names]
    found += [*dict(reachable(model)).values(), *state_of(model).values()]
    seen = set()
    for value in found:
        if id(value) not in seen:
            seen.add(id(value))
            found += [item for _, item in entries(value)]
    return found


def rows(t: torch.Tensor, frame: FrameType, route: Any) -> Iterator[torch.Tensor]:
    route.open_loop = place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    names = list(frame.f_locals)
    before = _python_state(frame, names, route.model)
    for _ in range(2):
        route.mark(loop_step, t.shape[0], place)
        index = torch.zeros(1, dtype=torch.int64, device=t.device)
        yield t.index_select(0, index).squeeze(0)
        if [*map(id, before)] != [*map(id, _python_state(frame, names, route.model))]:
            raise UnevenLoop(place, "a step changes a Python variable or container")
    route.mark(loop_step, t.shape[0], place)
    route.open_loop = None


class Loop(NamedTuple):
    place: str
    # The first stands for the step's index.
    nodes: list[Node]
    # The owners of the memory from outside that a step writes to.
    written: list[Node]


def _between(first: Node, last: Node) -> list[Node]:
    nodes, node = [], first.next
    while node is not last:
        nodes.append(node)
        node = node.next
    return nodes


def _set_apart(start: Node, steps: list[Node]) -> None:
    """Leaves to the steps only what they make, and has the rest refer past them."""
    inside = set(steps)
    for node in steps:
        is_number = isinstance(node.meta.get("val"), py_sym_types)
        # A size is recorded where it is first used, and item() is no size.
        is_size = is_number and not node.meta.get("unbacked_bindings")
        if is_size and inside.isdisjoint(node.all_input_nodes):
            start.prepend(node)
            inside.remove(node)
        elif (source := aliased(node)) and source not in inside and is_itself(node):
            node.replace_all_uses_with(source)


def _text(step: list[Node], attributes: dict[str, Any]) -> list[str]:
    def name(node: Node) -> object:
        if node.op != "get_attr":
            return step.index(node) if node in step else node.name
        value = attributes[node.target]
        if isinstance(value, torch.fx.GraphModule):
            return value.code
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            return value.tolist() if value.numel() < 256 else id(value)

    calls = (node for node in step if node.op != "get_attr")
    return [f"{n.target} {map_arg((n.args, n.kwargs), name)}" for n in calls]


def fold_loops(graph: Graph, attributes: dict[str, Any]) -> dict[Node, Loop]:
    """Leaves one step of each loop in ``graph``, after one mark."""
    marks = graph.find_nodes(op="call_function", target=loop_step)
    loops = {}
    for start, middle, end in zip(marks[::3], marks[1::3], marks[2::3]):
        _set_apart(start, _between(start, end))
        first, second = _between(start, middle), _between(middle, end)
        place = start.args[1]
        for step in (first, second):
            if any(u not in step for n in step if n.op != "get_attr" for u in n.users):
                raise UnevenLoop(place, "a tensor that a step makes is used after it")
        if _text(first, attributes) != _text(second, attributes):
            raise UnevenLoop(place, "its steps differ")
        written = dict.fromkeys(owner(w) for node in first for w in written_nodes(node))
        if {first[1], owner(first[1].args[0])} & written.keys():
            raise UnevenLoop(place, "a step writes to the tensor that it loops over")
        for node in (end, *reversed(second), middle):
            if not node.users:
                graph.erase_node(node)
        outside = [n for n in written if n not in first or n.op == "get_attr"]
        loops[start] = Loop(place, first, outside)
    return loops
