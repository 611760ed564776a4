"""
Computes chosen nodes of an AOTInductor model from its constants ahead of the calls.

A post-grad pass marks a node with `precompute`. It then goes into the constant
graph of runtime constant folding, which the runtime runs before the first call
and again after each update of the constants. Unlike
`aot_inductor.use_runtime_constant_folding`, this folds nothing else.

The runtime cannot be left to hold the results: the single-model C API never folds,
and freeing a buffer leaves null handles for folded constants, which the next update
reads. So the model keeps them, in its constant map, under keys that it alone knows.
"""

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils._ordered_set import OrderedSet

from . import config
from .constant_folding import replace_node_with_constant
from .utils import IndentedBuffer
from .virtualized import V


# Part of the package format: AOTICompiledModel knows these constants by it.
_PREFIX = "_FOLDED_CONST_precomputed_"
_META_KEY = "precompute"


def can_precompute(device: torch.device) -> bool:
    aoti = config.aot_inductor
    # These have no constant graph, or leave its use to other code.
    is_bare = aoti.allow_stack_allocation or aoti.package_cpp_only or config.fx_wrapper
    # The C++ GEMM templates replace constants with packed copies.
    packs = device.type == "cpu" and (config.max_autotune or config.max_autotune_gemm)
    return bool(V.aot_compilation and aoti.precompute_constants) and not (
        is_bare or packs
    )


def precompute(node: Node) -> None:
    """Mark a tensor that depends only on constants that the model never writes to."""
    if can_precompute(node.meta["val"].device):
        node.meta[_META_KEY] = True


def is_precomputed(node: Node) -> bool:
    return _META_KEY in node.meta


def has_precomputed_nodes(gm: GraphModule) -> bool:
    return any(map(is_precomputed, gm.graph.nodes))


def split_precomputed_gm(gm: GraphModule) -> tuple[GraphModule, dict[str, int]]:
    """Move the marked nodes out of `gm`; returns the same as `split_const_gm`."""
    marked = [node for node in gm.graph.nodes if is_precomputed(node)]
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

    with torch.utils._python_dispatch._disable_current_modes(), torch.no_grad():
        values = const_gm()
    output_index = {f"{_PREFIX}{i}": i for i in range(len(marked))}
    for node, value, name in zip(marked, values, output_index):
        replace_node_with_constant(gm, node, value, name)
    for node in reversed(copies):
        if not node._erased and not node.users:
            gm.graph.erase_node(node)
    gm.recompile()
    return const_gm, output_index


def codegen_keep_precomputed(code: IndentedBuffer) -> None:
    """For the end of `const_run_impl`: take the results back from the runtime."""
    for index, name in enumerate(V.graph.constants):
        if name.startswith(_PREFIX):
            code.splice(f"""
                {{
                    auto handle = folded_constants_map.extract("{name}").mapped();
                    constants_map_->insert_or_assign("kept{name}", RAIIAtenTensorHandle(handle));
                    constants_->at({index}) = ConstantHandle(handle);
                }}
                """)


def codegen_precompute_if_missing() -> str:
    """For the start of `run_impl`, which the single-model C API calls directly."""
    if f"{_PREFIX}0" not in V.graph.folded_constants:
        return ""
    return f'if (!constants_map_->count("kept{_PREFIX}0")) const_run_impl(stream, proxy_executor, true);'
