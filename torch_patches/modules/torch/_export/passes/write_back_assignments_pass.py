"""Turns ``self.buffer = value`` into a copy_ at the end of the graph, or refuses it."""

import warnings
from collections import defaultdict
from typing import Any

import torch
from torch._export.state_assignments import (
    assign,
    is_unset,
    names_sharing,
    plain_attributes,
)
from torch._functorch._aot_autograd.input_output_analysis import _graph_output_names
from torch._functorch._aot_autograd.schemas import GraphSignature
from torch.fx import Graph, GraphModule, Node
from torch.fx.graph_module import _get_attr
from torch.fx.node import map_arg

from .assignment_checks import (
    aliased_and_written,
    Assignment,
    builds_up,
    fits,
    is_cast_of_itself,
    is_converted,
    is_unchanged,
    memory_of,
    readers,
    storages,
    varying_memory,
    written_by,
)


__all__ = ["write_back_assignments_pass"]

aten = torch.ops.aten


def _describe(node: Node | None) -> str:
    if node is None:
        return "None"
    value = node.meta["val"]
    return f"{value.dtype} {tuple(value.shape)} on {value.device}"


def _obstacle(a: Assignment, assignments: list[Assignment]) -> str | None:
    if not fits(a):
        return (
            f"it changes from {_describe(a.old)} to {_describe(a.new)}, and a program's "
            "state keeps its dtype, shape and device. Give it its final form before "
            "export, or pass it to forward and return the new value"
        )
    value = a.old.meta["val"]
    if value.layout is torch.strided and torch._debug_has_internal_overlap(value) == 1:
        return "its elements share memory. Register a contiguous tensor"
    alike = {b.name for b in assignments if (b.old, b.new) == (a.old, a.new)}
    if others := [name for name in (*a.holders, *a.attributes) if name not in alike]:
        return (
            f"it shares memory with {', '.join(others)}, which the program would "
            "overwrite too. Give each its own tensor"
        )
    return None


def _select_writes(assignments: list[Assignment]) -> list[Assignment]:
    writes = {}
    for a in assignments:
        if is_unchanged(a) or is_cast_of_itself(a):
            continue
        if (obstacle := _obstacle(a, assignments)) is None:
            writes[a.old] = a
            if is_converted(a):
                # The trace does not show a read of just the dtype or the shape.
                warnings.warn(
                    f"The exported program converts the value assigned to {a.name} from "
                    f"{_describe(a.new)} to {_describe(a.old)}. Later calls are wrong if "
                    "forward depends on its dtype or shape.",
                    stacklevel=2,
                )
        elif any(readers(a)):
            raise RuntimeError(f"Cannot export the assignment to {a.name}: {obstacle}.")
        else:
            warnings.warn(
                f"The exported program leaves out the assignment to {a.name}, whose "
                f"earlier value forward does not read: {obstacle}.",
                stacklevel=2,
            )
    return list(writes.values())


def _check_first_uses(
    graph: Graph, fills: list[Assignment], changing: set[object]
) -> None:
    """A cache may be computed again on each call. State that builds up may not."""
    varying = varying_memory(graph, changing)
    for a in fills:
        if a.is_stash:
            continue  # as a stash in a plain attribute, it is not part of the program
        if builds_up(a) or memory_of(a.new) in varying:
            raise RuntimeError(
                f"Cannot export the first use of {a.name}: it holds no value yet, and "
                "forward leaves one in it that the next call could not compute again. "
                "Register it with an initial value, or call the model once before export."
            )


def _places(
    graph: Graph, writes: list[Assignment], end: Node
) -> dict[Node, list[Assignment]]:
    """The writes to make before each node.

    A submodule whose call signature is preserved cannot hand a new value to its caller,
    so it stores its own, if nothing after it could tell.
    """
    places: dict[Node, list[Assignment]] = defaultdict(list)
    later: list[Node] = []
    for node in reversed(graph.nodes):
        later.append(node)
        if node.kwargs.get("kind") != "module_call_outputs":
            continue
        prefix = node.kwargs["path"].removeprefix("_export_root.") + "."
        own = [a for a in writes if a.name.startswith(prefix)]
        writes = [a for a in writes if a not in own]
        old, new = storages([a.old for a in own]), storages([a.new for a in own])
        others = [a.new for place in (writes, *places.values()) for a in place]
        is_seen = old & storages(others) or any(
            old & storages(n.all_input_nodes)
            or new & written_by(n)
            or any(n is a.new for a in own)
            for n in later
        )
        places[end if is_seen else node] += own
    places[end] += writes
    return places


def _write_back(writes: list[Assignment], before: Node, module_stack: Any) -> None:
    graph = before.graph

    def insert(target: Any, *args: Node) -> Node:
        with graph.inserting_before(before):
            node = graph.call_function(target, args)
        node.meta["nn_module_stack"] = dict(module_stack)
        node.meta["torch_fn"] = target.__name__, f"OpOverload.{target.__name__}"
        value = args[0].meta["val"]
        node.meta["val"] = value if target is aten.copy_.default else target(value)
        if "stack_trace" in args[-1].meta:
            node.meta["stack_trace"] = args[-1].meta["stack_trace"]
        return node

    overwritten = storages([a.old for a in writes])
    clones: dict[Node, Node] = {}

    def rescue(node: Node) -> Node:
        if node not in clones and storages(node) & overwritten:
            clones[node] = insert(aten.clone.default, node)
        return clones.get(node, node)

    if before.op == "output":
        before.args = map_arg(before.args, rescue)
    for a, value in [(a, rescue(a.new)) for a in writes]:
        target = insert(aten.detach.default, a.old) if a.is_parameter else a.old
        insert(aten.copy_.default, target, value)


def write_back_assignments_pass(
    gm: GraphModule, signature: GraphSignature, mod: torch.nn.Module
) -> None:
    graph = gm.graph
    calls = graph.find_nodes(op="call_function", target=assign)
    if not calls:
        return
    placeholders = graph.find_nodes(op="placeholder")
    inputs = storages([n for n in placeholders if n.name in signature.user_inputs])
    state = storages(placeholders) - inputs
    # A tensor that forward reaches through a plain attribute is a constant here.
    constants = [
        ("a plain attribute", _get_attr(gm, node.target))
        for node in graph.find_nodes(op="get_attr")
    ]
    real = {
        **dict(mod.named_parameters(remove_duplicate=False)),
        **dict(mod.named_buffers(remove_duplicate=False)),
    }
    rebound, fills = [], []
    for a in (Assignment(*call.args) for call in calls):
        if a.old is None:
            fills.append(a)
        else:
            # A write that no call needs is not worth changing the model's attributes.
            others = constants if any(readers(a)) else plain_attributes(mod)
            holders = [*a.holders, *names_sharing(real.get(a.name), others)[:1]]
            rebound.append(a._replace(holders=holders))

    writes = _select_writes(rebound)
    fills += [
        a
        for a in rebound
        if is_unset(a.old.meta["val"]) and a.new is not None and a not in writes
    ]
    if fills:
        _check_first_uses(graph, fills, inputs | storages([a.old for a in writes]))
    if names := aliased_and_written(graph, writes, state):
        raise RuntimeError(
            f"Cannot export the assignment to {' and '.join(names)}: it makes two names "
            "share a tensor that forward also writes in place. Assign a clone()."
        )

    stacks = (node.meta.get("nn_module_stack") for node in graph.nodes)
    first_stack: dict[str, Any] = next(filter(None, stacks), {})
    root = list(first_stack.items())[:1]
    for call in calls:
        graph.erase_node(call)
    output = graph.output_node()
    for node, group in _places(graph, writes, output).items():
        _write_back(
            group, node, root if node is output else node.meta["nn_module_stack"]
        )
    for node in dict.fromkeys(a.new for a in rebound + fills if a.new is not None):
        if node.target is aten.detach.default and not node.users:
            graph.erase_node(node)
    signature.user_outputs = _graph_output_names(gm)
    gm.recompile()
