"""Turns ``self.buffer = value`` into a copy_ at the end of the graph."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import torch
from torch._C._dynamo.guards import compute_overlapping_tensors
from torch._export import state_assignments as state
from torch._export.state_assignments import assign, layout, storages
from torch._functorch._aot_autograd.input_output_analysis import _graph_output_names
from torch._subclasses._tensor_writes import written_nodes
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.graph_module import _get_attr
from torch.fx.node import map_arg


__all__ = ["write_back_assignments_pass"]

aten = torch.ops.aten


class _Write(NamedTuple):
    name: str
    old: Node
    new: Node
    real: torch.Tensor


def _describe(node: Node | None) -> str:
    t = None if node is None else node.meta["val"]
    return "None" if t is None else f"{t.dtype} {tuple(t.shape)} on {t.device}"


def _fits(old: torch.Tensor, new: torch.Tensor) -> bool:
    sizes = zip(reversed(old.shape), reversed(new.shape))
    return (
        (old.device, old.layout) == (new.device, new.layout)
        and (old.layout != torch.strided or torch._debug_has_internal_overlap(old) != 1)
        and (torch.can_cast(new.dtype, old.dtype) and new.ndim <= old.ndim)
        and all(statically_known_true((n == m) | (n == 1)) for m, n in sizes)
    )


def _select(graph: Graph, calls: list[Node], found: state.Findings) -> list[_Write]:
    """The copies to make. Notes where they might differ from the assignments."""
    real, holders = state.state_of(found.model), defaultdict(list)
    held = filter(torch.is_tensor, dict(state.reachable(found.model)).values())
    for t in (*real.values(), *held):
        for memory in storages(t):
            holders[memory].append(t)
    shared = Counter(
        key
        for group in holders.values()
        for i in (compute_overlapping_tensors(group, False) if group[1:] else ())
        for key in (*storages(group[i]), layout(group[i]))
    )
    written = storages([written_nodes(node) for node in graph.nodes])
    inputs = storages([n for n in graph.nodes if n.op in ("placeholder", "get_attr")])
    writes_inputs = not inputs.isdisjoint(written)
    takers = Counter([*inputs, *(m for call in calls for m in storages(call.args[2]))])
    writes: dict[Node, _Write] = {}
    for name, old, new in (call.args for call in calls):
        if old and new and str(layout(old.meta["val"])) == str(layout(new.meta["val"])):
            continue  # as after self.buffer += 1
        fits = bool(old and new) and _fits(old.meta["val"], new.meta["val"])
        if old and (aliases := shared[layout(real[name])]):
            found.doubts[name] = "shared"
            is_whole = all(shared[m] == aliases for m in storages(real[name]))
            fits = fits and is_whole and any(n.target is not assign for n in old.users)
        if not old or not real[name].numel():
            found.doubts[name] = "unset"
        elif _describe(old) != _describe(new):
            found.doubts[name] = f"from {_describe(old)} to {_describe(new)}"
            # Each call may as well repeat self.table = self.table.to(x).
            if fits and state.op_name(new) in state.CASTS and new.args[0] is old:
                fits = bool(storages(new) & written)
        elif not fits:
            found.doubts.setdefault(name, "expanded")
        elif writes_inputs and any(takers[memory] > 1 for memory in storages(new)):
            found.doubts.setdefault(name, "alias")
        elif found.sets_flags or found.attributes:
            found.doubts.setdefault(name, "flag")
        if fits and name not in found.left_out:
            writes[old] = _Write(name, old, new, real[name])
    return list(writes.values())


def _places(graph: Graph, writes: list[_Write]) -> dict[Node, list[_Write]]:
    """The writes to make before each node. A submodule whose signature is preserved
    cannot hand a value to its caller, so it stores its own, if nothing later could tell.
    """
    at = {node: index for index, node in enumerate(graph.nodes)}
    calls = (node for node in at if node.kwargs.get("kind") == "module_call_outputs")
    ends = {node.kwargs["path"].removeprefix("_export_root."): node for node in calls}
    output, owned = graph.output_node(), defaultdict(list)
    places: defaultdict[Any, list[Any]] = defaultdict(list)
    for write in writes:
        paths = (write.name[:i] for i, c in enumerate(write.name) if c == ".")
        owned[next((ends[p] for p in paths if p in ends), output)].append(write)
    last_read = {m: at[n] for n in at for m in storages(n.all_input_nodes)}
    last_write = {m: at[n] for n in at for m in storages(written_nodes(n))}
    taken = Counter(m for write in writes for m in storages(write.new))
    for end, own in owned.items():
        olds = storages([write.old for write in own])
        own_taken = Counter(m for write in own for m in storages(write.new))
        times = [at[write.new] for write in own] + [last_read.get(m, 0) for m in olds]
        times += [last_write.get(m, 0) for m in own_taken]
        is_taken = any(taken[m] > own_taken[m] for m in olds)
        places[output if is_taken or max(times) >= at[end] else end] += own
    return places


def _histories(graph: Graph) -> dict[Node, int]:
    """For each node, a bit for each input that its autograd history may lead to."""
    bits: dict[Node, int] = {}
    for index, node in enumerate(graph.nodes):
        bits[node] = 1 << index if node.op == "placeholder" else 0
        for source in node.all_input_nodes if state.op_name(node) != "detach" else ():
            bits[node] |= bits[source]
    return bits


def _write_back(writes: list[_Write], before: Node, stack: Any, bits: Any) -> None:
    def insert(target: Any, *args: Node) -> Node:
        with before.graph.inserting_before(before):
            node = before.graph.call_function(target, args)
        node.meta["nn_module_stack"] = dict(stack)
        node.meta["torch_fn"] = target.__name__, f"OpOverload.{target.__name__}"
        value = args[0].meta["val"]
        node.meta["val"] = value if target._schema.is_mutable else target(value)
        if "stack_trace" in args[-1].meta:
            node.meta["stack_trace"] = args[-1].meta["stack_trace"]
        return node

    overwritten, clones = storages([write.old for write in writes]), dict[Node, Node]()

    def rescue(node: Node) -> Node:
        if node not in clones and storages(node) & overwritten:
            clones[node] = insert(aten.clone.default, node)
        return clones.get(node, node)

    if before.op == "output":
        before.args = map_arg(before.args, rescue)
    for (_, old, new, real), value in [(w, rescue(w.new)) for w in writes]:
        # copy_ chains the old value's history to the new one's, even if the model does not.
        gathers = real.is_floating_point() and bits[new] and not bits[new] & bits[old]
        if isinstance(real, torch.nn.Parameter) or (gathers and real._is_view()):
            old = insert(aten.detach.default, old)
        elif gathers:
            old = insert(aten.detach_.default, old)
        insert(aten.copy_.default, old, value)


def write_back_assignments_pass(gm: GraphModule, signature: Any) -> None:
    if (found := state.findings.get()) is None:
        return
    graph = gm.graph
    # A tensor that is replaced unread, as weight_norm's is, carries nothing over.
    read = {id(_get_attr(gm, node.target)) for node in graph.find_nodes(op="get_attr")}
    for name, old in list(found.attributes.items()):
        if torch.is_tensor(old) and id(old) not in read and not found.sets_flags:
            del found.attributes[name]
    if not (calls := graph.find_nodes(op="call_function", target=assign)):
        return
    writes = _select(graph, calls, found)
    values = dict.fromkeys(node for call in calls for node in call.all_input_nodes)
    for call in calls:
        graph.erase_node(call)
    stacks = (node.meta.get("nn_module_stack") for node in graph.nodes)
    root = list(next(filter(None, stacks), dict[str, Any]()).items())[:1]
    bits = _histories(graph)
    for node, group in _places(graph, writes).items():
        stack = root if node.op == "output" else node.meta["nn_module_stack"]
        _write_back(group, node, stack, bits)
    for node in values:
        if node.target is aten.detach.default and not node.users:
            graph.erase_node(node)
    signature.user_outputs = _graph_output_names(gm)
    gm.recompile()
