"""
Keep what lies between and after the windows of ``unfold`` when they are written.

Functionalization carries a write from a view to its base with the view's inverse.
That of ``unfold``, in C++, starts from zeros and not from the base.
"""

from typing import Any, NamedTuple

import torch
import torch.utils._pytree as pytree
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from ._tensor_writes import written_tensors


__all__ = ["UnfoldedWrites"]


class _Unfold(NamedTuple):
    base: Tensor
    dim: int
    size: int
    step: int

    def leaves_gaps(self) -> bool:
        from torch.fx.experimental.symbolic_shapes import statically_known_true

        if self.base.ndim == 0:
            return False
        rest = (self.base.shape[self.dim] - self.size) % self.step
        return self.size < self.step or not statically_known_true(rest == 0)

    def restore_gaps(self, before: Tensor) -> None:
        length = self.base.shape[self.dim]
        position = torch.arange(length, device=self.base.device)
        offset = position % self.step
        covered = (offset < self.size) & (position - offset + self.size <= length)
        shape = [1] * self.base.ndim
        shape[self.dim] = length
        self.base.copy_(torch.where(covered.view(shape), self.base, before))


class UnfoldedWrites:
    def __init__(self) -> None:
        # For a view, the unfolds that it comes from, the last one first.
        self._unfolds = WeakTensorKeyDictionary()
        self._is_running = False

    def concerns(self, func: Any, args: Any, kwargs: Any) -> bool:
        if self._is_running:
            return False
        if func is torch.ops.aten.unfold.default:
            return True
        return bool(self._unfolds) and any(
            isinstance(leaf, Tensor) and leaf in self._unfolds
            for leaf in pytree.tree_iter((args, kwargs))
        )

    def run(self, mode: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        self._is_running = True
        try:
            written = written_tensors(func, args, kwargs, values_only=True)
            unfolds = [u for tensor in written for u in self._unfolds.get(tensor, ())]
            with mode:
                before = [unfold.base.clone() for unfold in unfolds]
            result = mode.__torch_dispatch__(func, types, args, kwargs)
            with mode:
                for unfold, value in zip(unfolds, before):
                    unfold.restore_gaps(value)
        finally:
            self._is_running = False
        if func.is_view:
            self._note_views(func, args, result)
        return result

    def _note_views(self, func: Any, args: Any, result: Any) -> None:
        unfolds = self._unfolds.get(args[0], ())
        if func is torch.ops.aten.unfold.default and _Unfold(*args).leaves_gaps():
            unfolds = (_Unfold(*args), *unfolds)
        for view in pytree.tree_iter(result) if unfolds else ():
            # reshape() and the like may have copied.
            if view.untyped_storage() is args[0].untyped_storage():
                self._unfolds[view] = unfolds
