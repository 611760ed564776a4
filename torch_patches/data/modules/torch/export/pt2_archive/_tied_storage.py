"""
Tensors that share memory, but that the archive has to save apart.

A file that older readers ignore names the tensor that each is tied to again on load.
"""

import json
from typing import Any

import torch


__all__ = ["restore_lazy_views", "restore_ties", "save_ties", "take_out_lazy_views"]


def _write(writer: Any, stem: str, ties: dict[str, str]) -> None:
    if ties:
        writer.write_string(f"{stem}.json", json.dumps(ties))


def _read(reader: Any, stem: str) -> dict[str, str]:
    path = f"{stem}.json"
    return (
        json.loads(reader.read_string(path)) if path in reader.get_file_names() else {}
    )


def _views(tensors: dict[str, Any]) -> dict[str, tuple[Any, ...]]:
    return {
        name: (
            *(t.untyped_storage(), t.storage_offset(), t.shape, t.stride()),
            *(t.dtype, t.is_conj(), t.is_neg()),
        )
        for name, t in tensors.items()
        if type(t) in (torch.Tensor, torch.nn.Parameter)
        and t.layout is torch.strided
        and not t.is_nested
    }


def save_ties(writer: Any, model_name: str, ep: torch.export.ExportedProgram) -> None:
    """Weights and constants are saved apart, so record each tensor that is both."""
    weights = {view: name for name, view in _views(ep.state_dict).items()}
    constants = _views(ep.constants)
    # A constant keeps the memory that it shares with other, different constants.
    pinned = {view[0] for view in constants.values() if view not in weights}
    ties = {n: weights[view] for n, view in constants.items() if view[0] not in pinned}
    _write(writer, f"tied_constants/{model_name}", ties)


def restore_ties(reader: Any, model_name: str, state_dict: Any, constants: Any) -> None:
    for name, weight in _read(reader, f"tied_constants/{model_name}").items():
        constants[name].data = state_dict[weight].detach()


def take_out_lazy_views(
    writer: Any, directory: str, model_name: str, raw_items: dict[str, Any]
) -> list[tuple[str, torch.Tensor]]:
    """Remove conjugated and negated views, whose bits raw bytes cannot hold."""
    real = {name: t for name, (t, props) in raw_items.items() if not props.is_fake}
    views = {name: t for name, t in real.items() if t.is_conj() or t.is_neg()}
    # The last tensor with a storage owns it, so a view does only if no other can.
    order = sorted(real, key=lambda name: name not in views)
    owners = {real[n].untyped_storage(): n for n in order if real[n].data_ptr()}
    bases = {name: owners.get(t.untyped_storage(), name) for name, t in views.items()}
    ties = {name: base for name, base in bases.items() if base != name}
    _write(writer, f"lazy_views/{directory}{model_name}", ties)
    return [(name, raw_items.pop(name)[0]) for name in views]


def restore_lazy_views(
    reader: Any, directory: str, model_name: str, tensors: dict[str, torch.Tensor]
) -> None:
    for name, base in _read(reader, f"lazy_views/{directory}{model_name}").items():
        view, storage = tensors[name], tensors[base].untyped_storage()
        with torch.no_grad():
            view.set_(storage, view.storage_offset(), view.shape, view.stride())
