"""Copies of a program that a pass may edit, made without copying its weights."""

import copy
import dataclasses
from typing import Any

import torch
from torch.fx._custom_meta import TagCopier

from .exported_program import _create_graph_module_for_export, ExportedProgram
from .graph_signature import ExportGraphSignature


__all__ = ["copy_graph_module", "copy_module_meta", "copy_program"]


def copy_module_meta(gm: torch.fx.GraphModule) -> dict[str, Any]:
    meta = dict(gm.meta)
    if "custom" in meta:
        copier = TagCopier({node: node for node in gm.graph.nodes})
        meta["custom"] = copier.copy(meta["custom"], type(gm).__name__)
    return meta


def copy_graph_module(gm: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """Copy the graph of ``gm`` and its subgraphs. Other attributes are shared."""
    result = _create_graph_module_for_export(gm, copy.deepcopy(gm.graph))
    result.meta = copy_module_meta(gm)
    for name, child in list(result._modules.items()):
        if isinstance(child, torch.fx.GraphModule):
            setattr(result, name, _copy_subgraph(child))
    return result


def _copy_subgraph(gm: torch.fx.GraphModule) -> torch.fx.GraphModule:
    result = copy_graph_module(gm)
    # The constructor keeps only what the graph reads, and turns plain tensors
    # into buffers, which would add them to the state of the enclosing module.
    for name in list(result._buffers):
        if name not in gm._buffers:
            del result._buffers[name]
    result._non_persistent_buffers_set = set(gm._non_persistent_buffers_set)
    for name in vars(gm).keys() - vars(result).keys():
        vars(result)[name] = vars(gm)[name]
    return result


def copy_program(ep: ExportedProgram) -> ExportedProgram:
    """Copy the graphs and the signature of ``ep``. State and constants are shared."""

    def copy_specs(specs: list[Any]) -> list[Any]:
        return [dataclasses.replace(spec, arg=copy.copy(spec.arg)) for spec in specs]

    result = copy.copy(ep)
    result._graph_module = copy_graph_module(ep.graph_module)
    result._graph_signature = ExportGraphSignature(
        copy_specs(ep.graph_signature.input_specs),
        copy_specs(ep.graph_signature.output_specs),
    )
    return result
