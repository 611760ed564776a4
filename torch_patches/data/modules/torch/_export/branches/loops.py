"""Traces ``for row in tensor`` of data-dependent length, where one step stands for all.

That holds if a step leaves Python's state as it found it, and hands on nothing but writes
to tensors. Some state is out of sight. So two steps are traced, which must be alike, and
the rest of forward must be as it is after no step.
"""

from __future__ import annotations

import array
import dis
import inspect
import itertools
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple, TYPE_CHECKING

import torch
from torch._export.branches.values import aliased, is_itself, owner
from torch._export.state_assignments import entries, reachable, state_of
from torch._subclasses._known_values import forget_memos
from torch._subclasses._tensor_writes import written_nodes
from torch.fx.experimental._literal_values import count_as_data
from torch.fx.node import map_arg
from torch.types import py_sym_types
from torch.utils._python_dispatch import _disable_current_modes


if TYPE_CHECKING:
    from types import FrameType

    from torch.fx import Graph, Node


__all__ = [
    "fold_loops",
    "is_for_statement",
    "Loop",
    "loop_step",
    "outline",
    "rows",
    "UnevenLoop",
]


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
    """Otherwise something else could count the steps: ``zip``, or a generator's user."""
    code = frame.f_code
    following = (i for i in dis.get_instructions(code) if i.offset >= frame.f_lasti)
    names = (i.opname for i in following if i.opname != "EXTENDED_ARG")
    is_for = list(itertools.islice(names, 2)) == ["GET_ITER", "FOR_ITER"]
    is_comprehension = ".0" in code.co_varnames
    return is_for and not (is_comprehension or code.co_flags & inspect.CO_GENERATOR)


def _held(value: Any) -> list[Any]:
    found, seen = [value], set()
    for item in found:
        if id(item) not in seen:
            seen.add(id(item))
            found += item if type(item) is set else [v for _, v in entries(item)]
    return found


def _python_state(frame: FrameType, model: Any) -> dict[str, list[Any]]:
    """What each name leads to."""
    names = [name for name in frame.f_code.co_names if name in frame.f_globals]
    variables = {name: frame.f_globals[name] for name in names} | dict(frame.f_locals)
    state = {n: [v] if torch.is_tensor(v) else _held(v) for n, v in variables.items()}
    held = [*dict(reachable(model)).values(), *state_of(model).values()]
    return state | {"an attribute of the model": held}


def _contents(item: Any) -> object:
    """What can change in an object with none of the entries that ``_held`` follows."""
    if torch.is_tensor(item):
        public = ((k, v) for k, v in vars(item).items() if not k.startswith("_"))
        return [(k, repr(v)) for k, v in public if type(v) in (bool, int, float, str)]
    numpy = sys.modules.get("numpy")
    if type(item) in (bytearray, array.array, numpy and numpy.ndarray):
        return hash(bytes(item) if type(item) is bytearray else item.tobytes())
    return None


def _fingerprint(held: Any) -> list[tuple[int, object]]:
    return [(id(item), _contents(item)) for item in held]


def _forget_values(tracer: Any) -> None:
    """Any tensor may be written to by a number of steps that the trace does not know."""
    count_as_data(tracer.graph.nodes)
    for tensor, slot in list(tracer.tensor_tracker.items()):
        slot.constant = None
        if hasattr(tensor, "fake_mode"):
            tensor.constant = None
            forget_memos(tensor)


def rows(t: torch.Tensor, frame: FrameType, route: Any) -> Iterator[torch.Tensor]:
    _forget_values(route.tracer)
    if route.skips_loops:
        return
    route.open_loop = place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    before = _python_state(frame, route.model)
    fingerprints = {name: _fingerprint(held) for name, held in before.items()}
    earlier = {id(tensor): tensor for tensor in route.tracer.tensor_tracker}
    for _ in range(2):
        route.mark(loop_step, t.shape[0], place)
        index = torch.zeros(1, dtype=torch.int64, device=t.device)
        yield t.index_select(0, index).squeeze(0)
        _forget_values(route.tracer)
        after = _python_state(frame, route.model)
        # Where these go, the graph shows.
        made = {*map(id, route.tracer.tensor_tracker)} - earlier.keys()
        for name, held in before.items():
            now = after.get(name, ())
            if len(held) == 1 and torch.is_tensor(held[0]) and {*map(id, now)} <= made:
                continue
            # Nothing shows whether an iterator has moved on.
            may_move = any(issubclass(type(item), Iterator) for item in held)
            if may_move or _fingerprint(now) != fingerprints[name]:
                raise UnevenLoop(place, f"a step may change {name} in Python")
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


def outline(nodes: list[Node], attributes: dict[str, Any]) -> list[str]:
    """Equal for the same calls, whatever their names and the order of their sizes."""
    is_size = {n: isinstance(n.meta.get("val"), py_sym_types) for n in nodes}
    calls = [n for n in nodes if n.op != "get_attr" and not is_size[n]]
    position = {node: index for index, node in enumerate(calls)}

    def name(node: Node) -> object:
        while node in position and is_itself(node):
            node = aliased(node)
        if isinstance(node.meta.get("val"), py_sym_types):
            return node.target, map_arg(node.args, name)
        if node.op != "get_attr":
            return position.get(node, node.name)
        value = attributes[node.target]
        if isinstance(value, torch.fx.GraphModule):
            return value.code
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            is_small = torch.is_tensor(value) and value.numel() < 256
            return value.tolist() if is_small else id(value)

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
        if outline(first, attributes) != outline(second, attributes):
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
