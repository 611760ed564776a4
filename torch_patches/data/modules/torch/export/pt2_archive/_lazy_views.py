"""Conjugated and negated views are pickled, as raw bytes cannot hold their bits."""

import json
from typing import Any

import torch


__all__ = ["restore_sharing", "take_out"]


def _path(directory: str, model_name: str) -> str:
    return f"lazy_views/{directory}{model_name}.json"


def take_out(
    writer: Any, directory: str, model_name: str, raw_items: dict[str, Any]
) -> list[tuple[str, torch.Tensor]]:
    """Remove the lazy views from ``raw_items``, and record whose memory they share."""
    real = {name: t for name, (t, props) in raw_items.items() if not props.is_fake}
    views = {name: t for name, t in real.items() if t.is_conj() or t.is_neg()}
    # The last tensor with a storage owns it, so a view does only if no other can.
    order = sorted(real, key=lambda name: name not in views)
    owners = {real[n].untyped_storage(): n for n in order if real[n].data_ptr()}
    bases = {name: owners.get(t.untyped_storage(), name) for name, t in views.items()}
    if shared := {name: base for name, base in bases.items() if base != name}:
        writer.write_string(_path(directory, model_name), json.dumps(shared))
    return [(name, raw_items.pop(name)[0]) for name in views]


def restore_sharing(
    reader: Any, directory: str, model_name: str, tensors: dict[str, torch.Tensor]
) -> None:
    if (path := _path(directory, model_name)) in reader.get_file_names():
        for name, base in json.loads(reader.read_string(path)).items():
            view, storage = tensors[name], tensors[base].untyped_storage()
            with torch.no_grad():
                view.set_(storage, view.storage_offset(), view.shape, view.stride())
