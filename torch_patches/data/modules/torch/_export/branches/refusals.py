"""Refuses paths that one program cannot stand for."""

from __future__ import annotations

import itertools
from typing import Any, TYPE_CHECKING

import torch
from torch._export.branches.values import aliased, owner
from torch._export.state_assignments import storages
from torch._subclasses._tensor_writes import written_nodes
from torch.fx import Node
from torch.types import py_sym_types


if TYPE_CHECKING:
    from torch._export.branches.path import Path


__all__ = ["check_paths", "refusal"]


def refusal(place: str, cause: str) -> RuntimeError:
    return RuntimeError(f"Cannot export the branch on data at {place}: {cause}.")


def _kind(output: Any) -> str:
    value = output.meta["val"] if isinstance(output, Node) else output
    if isinstance(value, torch.Tensor):
        return f"a {value.dtype} tensor of rank {value.dim()} on {value.device}"
    kind = value.node.pytype if isinstance(value, py_sym_types) else type(value)
    return f"a Python {kind.__name__}" if kind in (bool, int, float) else repr(value)


def _compare(a: Path, b: Path) -> None:
    pairs = enumerate(zip(a.decisions, b.decisions))
    depth = next(i for i, (x, y) in pairs if x != y)
    place = a.decisions[depth].place
    if not a.starts_like(b, depth):
        raise refusal(
            place,
            "forward does something else before it each time that it runs. Keep what "
            "changes, such as a global counter or a random number, out of forward",
        )
    specs = [" ".join(str(path.artifact.out_spec).split()) for path in (a, b)]
    if a.artifact.out_spec != b.artifact.out_spec:
        cause = "its sides return another structure, {} and {}. Make them alike"
        raise refusal(place, cause.format(*specs))
    for index, outputs in enumerate(zip(a.outputs, b.outputs)):
        first, second = map(_kind, outputs)
        if first != second:
            cause = f"output {index} is {first} on one side and {second} on the other"
            raise refusal(place, f"{cause}. Give both one type, dtype and rank")


def _check_writes(path: Path, written: list[Node], place: str) -> None:
    """A side writes to a copy, and makes the views of it again."""
    inputs = path.graph.find_nodes(op="placeholder")
    for node in written:
        sharing = [n for n in inputs if storages(n) & storages(node) and n.users]
        if node.op == "get_attr":
            cause = "a side writes to a tensor that is no buffer. Register it as one"
            raise refusal(place, cause)
        if len(sharing) > 1:
            cause = (
                "a side writes to an input or buffer that shares memory with another"
            )
            raise refusal(place, f"{cause}. Give each its own tensor")
        same = [n for n in path.graph.nodes if aliased(n) and owner(n) is node]
        reshaped = [
            n
            for n in same
            if written_nodes(n) and not written_nodes(n, values_only=True)
            if n.target is not torch.ops.aten.detach_.default
        ]
        has_views = not all(map(written_nodes, same))
        if reshaped and (has_views or node.op == "placeholder"):
            cause = f"{reshaped[0].target} changes a tensor that it also writes to"
            raise refusal(place, f"{cause}. Use the operator that returns a new tensor")


def check_paths(paths: list[Path]) -> None:
    """``paths`` are in the order of a search, so neighbours share the most."""
    for a, b in itertools.pairwise(paths):
        _compare(a, b)
    for path in paths:
        for depth, decision in enumerate(path.decisions, start=1):
            _check_writes(path, path.written_from(depth), decision.place)
        for loop in path.loops.values():
            _check_writes(path, loop.written, loop.place)
        inside = [(n, loop.place) for loop in path.loops.values() for n in loop.nodes]
        inside += [(node, path.decisions[0].place) for node in path.nodes_from(1)]
        for node, place in inside:
            if node.kwargs.get("kind") == "module_call_outputs":
                name = node.kwargs["path"].removeprefix("_export_root.")
                raise refusal(
                    place,
                    f"a call ends inside its subgraph, where the signature of {name} "
                    "cannot be preserved. Leave it out of preserve_module_call_signature",
                )
