"""
Refuse an array that changes after a tensor that shares its memory was used.

The graph holds the array, as it is when the trace ends, for all of its uses.
"""

import zlib
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.utils._pytree as pytree
from torch import Tensor
from torch._subclasses._tensor_writes import written_tensors
from torch._subclasses._written_memory import storage_of
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import _disable_current_modes


__all__ = ["ArrayUses", "refuse_changed_arrays"]

# In the meta of the node that lifts an array: the array, and a checksum for each use.
_USES = "uses_of_array"


def _checksum(array: Tensor) -> int:
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        return zlib.crc32(array.numpy().tobytes())


def _share_memory(a: Tensor, b: Tensor) -> bool:
    import numpy

    with torch._C.DisableTorchFunction(), _disable_current_modes():
        return numpy.shares_memory(a.numpy(), b.numpy())


def _storages(values: Any) -> list[Any]:
    return [storage_of(t) for t in pytree.tree_iter(values) if isinstance(t, Tensor)]


class ArrayUses:
    def __init__(self) -> None:
        self._lifts: WeakKeyDictionary[Any, Node] = WeakKeyDictionary()
        self._written: set[Node] = set()

    def note_call(self, node: Node, args: Any, kwargs: Any, result: Any) -> None:
        func: Any = node.target
        if func is torch.ops.aten.lift_fresh_copy.default:
            array = args[0]
            is_real = type(array) is Tensor and array.is_cpu
            # PyTorch can resize only the memory that it owns.
            if torch.compiler.is_exporting() and is_real:
                if not array.untyped_storage().resizable():
                    node.meta[_USES] = array, set()
                    self._lifts[storage_of(result)] = node
        elif self._lifts and torch.Tag.inplace_view not in func.tags:
            results, written = _storages(result), written_tensors(func, args, kwargs)
            for storage in _storages((args, kwargs)):
                is_read = written or any(s is not storage for s in results)
                if is_read and storage is not None and storage in self._lifts:
                    self._note_use(self._lifts[storage])
            for storage in _storages(written):
                if storage is not None and storage in self._lifts:
                    self._written.add(self._lifts[storage])

    def _note_use(self, lift: Node) -> None:
        array, checksums = lift.meta[_USES]
        # Each lift is a copy, so a write to one does not reach another.
        others = (node.meta[_USES][0] for node in self._written - {lift})
        is_stale = any(_share_memory(array, other) for other in others)
        checksums.add(None if is_stale else _checksum(array))


def refuse_changed_arrays(gm: GraphModule) -> None:
    for node in gm.graph.nodes:
        array, checksums = node.meta.pop(_USES, (None, None))
        if checksums and checksums != {_checksum(array)}:
            raise RuntimeError(
                f"Cannot export an array of shape {list(array.shape)} that forward "
                "changes while a tensor shares its memory, as one from torch.from_numpy "
                "does: the program holds one value for the array. Use "
                "torch.tensor(array), which copies, or write to a single tensor only."
            )
