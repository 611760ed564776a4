"""
Trace a 0-d bool or uint8 tensor in an index.

Eager reads its value, adds an axis, and keeps all of that axis or none. A mask of
one element on a new axis does the same, and reads nothing while it is traced.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch._subclasses.fake_tensor import is_fake


__all__ = ["is_mask", "widen_scalar_masks"]

T = TypeVar("T")


def is_mask(item: object) -> bool:
    """Whether indexing takes ``item`` for a mask, and not for a position."""
    if isinstance(item, torch.Tensor):
        return item.dtype in (torch.bool, torch.uint8)
    return isinstance(item, bool)


def _is_unknown_scalar_mask(item: Any) -> bool:
    return (
        isinstance(item, torch.Tensor)
        and item.ndim == 0
        and is_mask(item)
        and is_fake(item)
        and getattr(item, "constant", None) is None
        and getattr(item, "item_memo", None) is None
    )


def _axes_taken(item: object) -> int:
    if item is None or item is Ellipsis or isinstance(item, bool):
        return 0
    if isinstance(item, (torch.Tensor, int, torch.SymInt, slice)):
        return item.ndim if is_mask(item) else 1  # type: ignore[union-attr]
    sequence = torch.as_tensor(item)
    return sequence.ndim if is_mask(sequence) else 1


def widen_scalar_masks(
    tensor: T,
    items: Sequence[T],
    value_of: Callable[[T], Any] = lambda item: item,
    call: Callable[..., T] = lambda item, name, *args: getattr(item, name)(*args),
) -> tuple[T, list[T]] | None:
    """A view of ``tensor`` and an index that select the same, or None if not needed.

    Dynamo passes its own variables, with the means to read them and call a method.
    """
    values = [value_of(item) for item in items]
    masks = [i for i, value in enumerate(values) if _is_unknown_scalar_mask(value)]
    if not masks:
        return None
    taken = [_axes_taken(value) for value in values]
    rest = value_of(tensor).ndim - sum(taken)
    taken = [rest if value is Ellipsis else n for value, n in zip(values, taken)]
    items = list(items)
    for i in reversed(masks):
        tensor = call(tensor, "unsqueeze", sum(taken[:i]))
        items[i] = call(call(items[i], "bool"), "unsqueeze", 0)
    return tensor, items
