"""Saves the conjugate and negative bits of the tensors in an archive."""

import json
from typing import Any

import torch

from ._package_weights import group_weights, TensorProperties, Weights


__all__ = ["load_bits", "pop_unshared", "save_bits"]

_RawItems = dict[str, tuple[torch.Tensor, TensorProperties]]


def _path(directory: str, model_name: str) -> str:
    return f"lazy_views/{directory}{model_name}.json"


def _bits(items: _RawItems) -> dict[str, dict[str, bool]]:
    return {
        name: torch._utils.get_tensor_metadata(tensor)
        for name, (tensor, properties) in items.items()
        if (tensor.is_conj() or tensor.is_neg()) and not properties.is_fake
    }


def pop_unshared(items: _RawItems) -> list[tuple[str, torch.Tensor]]:
    """Take out the lazy views that would have a record to themselves."""
    lazy = _bits(items)
    groups = group_weights({"": Weights(items)}) if lazy else []
    alone = (name for group in groups if len(group) == 1 for _, name in group)
    return [(name, items.pop(name)[0]) for name in alone if name in lazy]


def save_bits(writer: Any, directory: str, model_name: str, items: _RawItems) -> None:
    if bits := _bits(items):
        writer.write_string(_path(directory, model_name), json.dumps(bits))


def load_bits(
    reader: Any, directory: str, model_name: str, tensors: dict[str, torch.Tensor]
) -> None:
    if (path := _path(directory, model_name)) in reader.get_file_names():
        for name, bits in json.loads(reader.read_string(path)).items():
            torch._utils.set_tensor_metadata(tensors[name], bits)
