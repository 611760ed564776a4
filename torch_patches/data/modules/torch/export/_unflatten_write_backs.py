"""Keeps the writes that unflatten puts into a functional graph from being seen early."""

import operator
from collections.abc import Iterator, Sequence

from torch.fx import Graph, Node


__all__ = ["place_write_backs"]


def _is_view(node: Node, base: Node) -> bool:
    if node.target is operator.getitem:
        return True
    return getattr(node.target, "is_view", False) and node.args[0] is base


def _readers(node: Node) -> Iterator[Node]:
    """The users of a node and of its views."""
    for user in node.users:
        yield user
        if _is_view(user, node):
            yield from _readers(user)


def _delay(write: Node, position: dict[Node, int]) -> None:
    """Move a write past the last read of the value that it replaces."""
    target, value = write.args
    readers = (node for node in _readers(target) if node.op != "output")
    last = max(readers, key=position.__getitem__)
    if last is write:
        return
    while last.next.target is operator.getitem:
        last = last.next
    for user in list(write.users):
        if position[user] <= position[last]:
            user.replace_input_with(write, value)
    last.append(write)
    position[write] = position[last]
    write.meta["nn_module_stack"] = dict(last.meta.get("nn_module_stack", {}))


def _move_to_end(write: Node) -> None:
    """For a value that is itself an input, which no module computes."""
    output = write.graph.output_node()
    write.replace_all_uses_with(write.args[1], lambda user: user is not output)
    output.prepend(write)
    write.meta["nn_module_stack"] = {"L__self__": ("", "")}


def _keep_out_of_outputs(write: Node) -> None:
    """Return views of the new value, not of the state that the next call overwrites."""
    for user in list(write.users):
        if (
            _is_view(user, write)
            and any(node.op == "output" for node in _readers(user))
            # Another module may have no way to the value but through the state.
            and user.meta.get("nn_module_stack") == write.meta.get("nn_module_stack")
        ):
            user.replace_input_with(write, write.args[1])


def place_write_backs(graph: Graph, mutations: Sequence[Node]) -> None:
    """Each of ``mutations`` is a new value, whose only user is the copy_ of it."""
    writes = [next(iter(mutation.users)) for mutation in mutations]
    position = {node: index for index, node in enumerate(graph.nodes)}
    for mutation, write in zip(mutations, writes):
        if mutation.op == "placeholder":
            _move_to_end(write)
        else:
            _keep_out_of_outputs(write)
            _delay(write, position)
