"""Copies of a program's tensors that mean what the originals mean."""

from collections import Counter
from collections.abc import Iterable

import torch


__all__ = ["StateCopier"]


def _is_plain(value: object) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.layout is torch.strided
        and not (value.is_quantized or value.is_nested or value.is_meta)
    )


class StateCopier:
    """Like ``clone()``, but views of one storage stay so, and lazy views stay lazy.

    A write through one view must show in the others, and a decomposed graph is
    specialized on the conjugate and negative bits.
    """

    def __init__(self, state: Iterable[object]) -> None:
        tensors = (t for t in state if isinstance(t, torch.Tensor) and _is_plain(t))
        self._views = Counter(tensor.untyped_storage() for tensor in tensors)
        self._copies: dict[torch.UntypedStorage, torch.UntypedStorage] = {}

    def copy(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_conj():
            return self.copy(tensor.conj()).conj()
        if tensor.is_neg():
            return torch._neg_view(self.copy(torch._neg_view(tensor)))
        if not _is_plain(tensor) or self._views[tensor.untyped_storage()] < 2:
            return tensor.clone()
        storage = tensor.untyped_storage()
        if storage not in self._copies:
            self._copies[storage] = storage.clone()
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        view = tensor.new_empty(0).set_(self._copies[storage], *layout)
        return view.requires_grad_(tensor.requires_grad)
