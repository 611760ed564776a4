"""Copies of a program that a pass may edit, made without copying its weights."""

import copy
import dataclasses
import functools
from typing import Any

import torch
from torch.fx._custom_meta import copy_tag
from torch.fx._lazy_graph_module import _LazyGraphModule

from .exported_program import _create_graph_module_for_export, ExportedProgram
from .graph_signature import ExportGraphSignature


__all__ = ["copy_graph_module", "copy_module_meta", "copy_program"]


def copy_module_meta(gm: torch.fx.GraphModule) -> dict[str, Any]:
    meta = dict(gm.meta)
    if "custom" in meta:
        meta["custom"] = copy_tag(meta["custom"])
    return meta


def copy_graph_module(
    gm: torch.fx.GraphModule, lazy: bool = False
) -> torch.fx.GraphModule:
    """Copy the graph of ``gm`` and its subgraphs. Other attributes are shared."""
    create = _LazyGraphModule if lazy else _create_graph_module_for_export
    result = create(gm, copy.deepcopy(gm.graph))
    result.meta = copy_module_meta(gm)
    copy_once = functools.cache(_copy_subgraph)  # A subgraph may have two names.
    for name, child in list(result._modules.items()):
        if isinstance(child, torch.fx.GraphModule):
            setattr(result, name, copy_once(child))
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


def copy_program(ep: ExportedProgram, lazy: bool = False) -> ExportedProgram:
    """Copy the graphs and the signature of ``ep``. State and constants are shared.

    ``lazy`` saves generating code, for a copy that will not be run.
    """

    def copy_specs(specs: list[Any]) -> list[Any]:
        return [dataclasses.replace(spec, arg=copy.copy(spec.arg)) for spec in specs]

    result = copy.copy(ep)
    result._graph_module = copy_graph_module(ep.graph_module, lazy)
    result._graph_signature = ExportGraphSignature(
        copy_specs(ep.graph_signature.input_specs),
        copy_specs(ep.graph_signature.output_specs),
    )
    return result
