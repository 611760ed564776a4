"""
Computes chosen nodes of an AOTInductor model from its constants ahead of the calls.

A post-grad pass marks a node with `precompute`. It then goes into the constant
graph of runtime constant folding, which the runtime runs before the first call
and again after each update of the constants. Unlike
`aot_inductor.use_runtime_constant_folding`, this folds nothing else.
"""

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils._ordered_set import OrderedSet

from . import config
from .constant_folding import replace_node_with_constant
from .virtualized import V


__all__ = [
    "can_precompute",
    "has_precomputed_nodes",
    "precompute",
    "PRECOMPUTED_PREFIX",
    "split_precomputed_gm",
]

PRECOMPUTED_PREFIX = "_FOLDED_CONST_precomputed_"
_META_KEY = "precompute"


def can_precompute() -> bool:
    """Whether the model is going to run in the container that folds constants."""
    aoti = config.aot_inductor
    return bool(
        V.aot_compilation
        and aoti.precompute_constants
        and not aoti.allow_stack_allocation
        and not aoti.package_cpp_only
        and not config.fx_wrapper
    )


def precompute(node: Node) -> None:
    """Mark a tensor that depends only on constants that the model never writes to."""
    node.meta[_META_KEY] = True


def has_precomputed_nodes(gm: GraphModule) -> bool:
    return can_precompute() and any(_META_KEY in node.meta for node in gm.graph.nodes)


def split_precomputed_gm(gm: GraphModule) -> tuple[GraphModule, dict[str, int]]:
    """Move the marked nodes out of `gm`; returns the same as `split_const_gm`."""
    marked = [node for node in gm.graph.nodes if _META_KEY in node.meta]
    needed = OrderedSet(marked)
    for node in reversed(gm.graph.nodes):
        if node in needed:
            if node.op == "placeholder":
                raise AssertionError(f"a precomputed node depends on the input {node}")
            needed.update(node.all_input_nodes)

    const_graph = Graph()
    copies: dict[Node, Node] = {}
    for node in sorted(needed):
        copies[node] = const_graph.node_copy(node, copies.__getitem__)
    for node in marked:
        # This runs rarely, so a call into ATen beats compiling a kernel for it.
        copies[node].meta["should_fallback"] = True
    const_graph.output(tuple(copies[node] for node in marked))
    const_gm = GraphModule(gm, const_graph)

    output_index = {}
    for index, node in enumerate(marked):
        name = f"{PRECOMPUTED_PREFIX}{index}"
        output_index[name] = index
        # Only the metadata of a folded constant is compiled in.
        like = node.meta["val"]
        with torch.utils._python_dispatch._disable_current_modes():
            stand_in = torch.empty_strided(
                like.shape, like.stride(), dtype=like.dtype, device=like.device
            ).zero_()
        replace_node_with_constant(gm, node, stand_in, name)
    for node in reversed(copies):
        if not node._erased and not node.users:
            gm.graph.erase_node(node)
    gm.recompile()
    return const_gm, output_index
