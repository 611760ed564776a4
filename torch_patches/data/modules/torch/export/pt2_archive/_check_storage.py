"""Refuse to save tensors whose values are gone."""

from collections.abc import Mapping

import torch
from torch._prims_common import compute_required_storage_length


__all__ = ["check_storage_holds_values"]


def check_storage_holds_values(tensors: Mapping[str, object]) -> None:
    for name, tensor in tensors.items():
        # Only these keep one element for each position in their own storage.
        if (
            not isinstance(tensor, torch.Tensor)
            or type(tensor) not in (torch.Tensor, torch.nn.Parameter)
            or tensor.layout != torch.strided
            or tensor.is_quantized
            or tensor.is_nested
            or tensor.is_meta
        ):
            continue
        needed = tensor.element_size() * compute_required_storage_length(
            tensor.shape, tensor.stride(), tensor.storage_offset()
        )
        held = tensor.untyped_storage().nbytes()
        if held < needed:
            raise RuntimeError(
                f"Cannot save {name!r}: its shape {tuple(tensor.shape)} needs {needed} "
                f"bytes, but its storage has {held}. If it was freed, as sharding and "
                "offloading do, restore it before saving."
            )
