"""Weights and constants are saved apart, so a tensor that is both is tied again by name."""

import json
from typing import Any

import torch


__all__ = ["restore_ties", "save_ties"]


def _path(model_name: str) -> str:
    return f"tied_constants/{model_name}.json"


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
    weights = {view: name for name, view in _views(ep.state_dict).items()}
    constants = _views(ep.constants)
    # A constant keeps the memory that it shares with other, different constants.
    pinned = {view[0] for view in constants.values() if view not in weights}
    ties = {n: weights[view] for n, view in constants.items() if view[0] not in pinned}
    if ties:
        writer.write_string(_path(model_name), json.dumps(ties))


def restore_ties(reader: Any, model_name: str, state_dict: Any, constants: Any) -> None:
    if (path := _path(model_name)) in reader.get_file_names():
        for name, weight in json.loads(reader.read_string(path)).items():
            constants[name].data = state_dict[weight].detach()
