"""Clones a program's state, and keeps the views in it views."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import torch


__all__ = ["StateCloner"]


def _is_plain(value: torch.Tensor) -> bool:
    return (
        type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.layout is torch.strided
        and not (value.is_quantized or value.is_nested or value.is_meta)
        and value.numel() > 0
    )


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    """The bytes of its storage from a tensor's first element to its last."""
    first = int(tensor.storage_offset())
    last = first + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride()))
    return first * tensor.itemsize, (last + 1) * tensor.itemsize


def _identity(view: torch.Tensor) -> tuple[object, ...]:
    return _span(view), view.stride(), view.dtype, view.is_conj(), view.is_neg()


def _overlapping(views: list[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    group: list[torch.Tensor] = []
    end = 0
    for view in sorted(views, key=_span):
        start, stop = _span(view)
        if group and start >= end:
            yield group
            group = []
        group.append(view)
        end = max(end, stop)
    yield group


class StateCloner:
    """Like ``clone()``, but views that overlap still do, and lazy views stay lazy.

    A write through one view must show in the others, and a decomposed graph is
    specialized on the conjugate and negative bits. Views that are only read are
    cloned apart where that takes no more memory, as for a row and a column.
    """

    def __init__(self, state: Iterable[object], written: Iterable[object]) -> None:
        written_ids = set(map(id, written))
        by_storage = defaultdict(list)
        for tensor in state:
            if isinstance(tensor, torch.Tensor) and _is_plain(tensor):
                by_storage[tensor.untyped_storage()].append(tensor)
        # For each view, the bytes that it is copied with.
        self._ranges: dict[int, tuple[torch.UntypedStorage, int, int]] = {}
        self._copies: dict[object, torch.UntypedStorage] = {}
        for storage, views in by_storage.items():
            for group in _overlapping(views):
                start, stop = _span(group[0])[0], max(_span(t)[1] for t in group)
                apart = {_identity(t): t.nbytes for t in group}
                is_written = any(id(t) in written_ids for t in group)
                is_smaller = stop - start < sum(apart.values())
                if len(apart) > 1 and (is_written or is_smaller):
                    start -= start % max(t.itemsize for t in group)
                    self._ranges |= {id(t): (storage, start, stop) for t in group}

    def clone(self, tensor: torch.Tensor) -> torch.Tensor:
        if (shared := self._ranges.get(id(tensor))) is None:
            if tensor.is_conj():
                return self.clone(tensor.conj()).conj()
            if tensor.is_neg():
                return torch._neg_view(torch._neg_view(tensor).clone())
            return tensor.clone()
        storage, start, stop = shared
        if shared not in self._copies:
            self._copies[shared] = storage[start:stop].clone()
        offset = tensor.storage_offset() - start // tensor.itemsize
        view = tensor.new_empty(0)
        view.set_(self._copies[shared], offset, tensor.shape, tensor.stride())
        torch._utils.set_tensor_metadata(view, torch._utils.get_tensor_metadata(tensor))
        return view.requires_grad_(tensor.requires_grad)
