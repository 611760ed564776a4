"""
Keeps the small temporaries of an AOTInductor model for CPU on the stack.

Making and freeing a tensor takes longer than a kernel over a few hundred elements,
and a generated kernel only needs an address. Unlike `allow_stack_allocation`, this
changes no interface: a buffer that ATen or the caller may see stays a tensor.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch._dynamo.utils import counters
from torch.utils._ordered_set import OrderedSet

from .. import config, ir, small_op_tuning as tuning
from ..virtualized import V
from .wrapper import AllocateLine, ReinterpretLine, ReuseLine


_HEADER = Path(__file__).parent / "aoti_runtime" / "stack_buffer.h"
_ALIGNMENT = 64


def _is_enabled() -> bool:
    return (
        config.cpu_stack_temporaries
        and V.graph.aot_mode
        and list(V.graph.device_types) == ["cpu"]
        and config.cpu_backend == "cpp"
        # These hand each buffer of a kernel to a function that takes tensors.
        and not config.aot_inductor.allow_stack_allocation
        and config.aot_inductor.debug_intermediate_value_printer == "0"
        and not (config.nan_asserts or config.cpp.enable_kernel_profile)
    )


def _takes_addresses(operation: Any) -> bool:
    if isinstance(operation, ir.ExternKernel):
        return getattr(operation, "takes_addresses", False)
    return isinstance(operation, (ir.ComputedBuffer, ir.ConcatKernel))


def _address_only_buffers() -> OrderedSet[str]:
    scheduler = V.graph.scheduler
    written, seen = OrderedSet[str](), OrderedSet(V.graph.get_output_names())
    for node in (leaf for fused in scheduler.nodes for leaf in fused.get_nodes()):
        if _takes_addresses(node.node):
            written.update(node.get_buffer_names())
        else:
            seen.update(dep.name for dep in node.read_writes.reads_and_writes())
            for output in node.get_outputs():
                seen.update([*output.get_mutations(), *output.get_aliases()])
    seen.update([scheduler.mutation_real_name.get(name, name) for name in seen])
    return written - seen


def _candidates(lines: list[Any]) -> Iterator[tuple[int, str]]:
    """The bytes and name of each allocation that nothing needs as a tensor."""
    allowed = _address_only_buffers()
    for line in reversed(lines):
        if isinstance(line, (ReinterpretLine, ReuseLine)):
            old, new = line.node, line.reused_as
            # The wrapper copies the handle for an alias of the whole.
            is_whole = isinstance(line, ReinterpretLine) and (
                old.get_numel() == new.get_numel() or old.get_dtype() != new.get_dtype()
            )
            if is_whole or new.get_name() not in allowed:
                allowed.discard(old.get_name())
        elif isinstance(line, AllocateLine) and line.node.get_name() in allowed:
            size = V.graph.get_allocation_storage_size(line.node)
            if size == 0 or not getattr(size, "is_number", True):
                continue
            blocks = -(int(size) * line.node.get_dtype().itemsize // -_ALIGNMENT)
            yield blocks * _ALIGNMENT, line.node.get_name()


def _choose(wrapper: Any) -> dict[str, int]:
    chosen, total = {}, 0
    for size, name in sorted(_candidates(wrapper.lines)) if _is_enabled() else ():
        total += size
        if total > tuning.MAX_STACK_BYTES:
            break
        chosen[name] = size
    if chosen:
        wrapper.header.splice(_HEADER.read_text())
        counters["inductor"]["stack_temporaries"] += len(chosen)
    return chosen


def stack_allocation(wrapper: Any, buffer: ir.Buffer) -> str | None:
    """The line that puts `buffer` on the stack, once reuse has been planned."""
    if not hasattr(wrapper, "stack_temporaries"):
        wrapper.stack_temporaries = _choose(wrapper)
    name = buffer.get_name()
    if name not in wrapper.stack_temporaries:
        return None
    return (
        f"alignas({_ALIGNMENT}) char {name}_bytes[{wrapper.stack_temporaries[name]}]; "
        f"StackBuffer {name}{{{name}_bytes, {buffer.get_dtype().itemsize}}};"
    )
