"""What is compiled: a model, at a batch size and a number of threads, in a variant."""

import argparse
import importlib
import itertools
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple


class Case(NamedTuple):
    threads: int
    batch: int
    model: str

    def path(self, options: argparse.Namespace, variant: str) -> Path:
        """With a dynamic batch, one package serves all sizes."""
        batch = "dynamic" if options.dynamic else self.batch
        stem = f"{self.model}-{batch}-{self.threads}-{options.device}-{variant}"
        return options.folder / f"{stem}.{'onnx' if variant == 'onnx' else 'pt2'}"


def cases(options: argparse.Namespace) -> list[Case]:
    product = itertools.product(options.threads, options.batch, options.models)
    return list(itertools.starmap(Case, product))


def import_file(path: Path) -> ModuleType:
    sys.path.append(str(path.resolve().parent))
    return importlib.import_module(path.stem)


def _source(name: str, options: argparse.Namespace) -> ModuleType:
    from benchmarks import real_models, sibling_models, split_cat_models

    for module in (*map(import_file, options.file), real_models, sibling_models):
        if name in module.MODELS:
            return module
    return split_cat_models


def load(
    case: Case, options: argparse.Namespace, by_hand: bool = False
) -> tuple[Any, tuple[Any, ...]]:
    """The model and its inputs. The model is None if nobody rewrote it `by_hand`."""
    import torch

    torch.set_num_threads(case.threads)
    model, inputs = _source(case.model, options).make(case.model, case.batch)
    inputs = tuple(tensor.to(options.device) for tensor in inputs)
    if by_hand and hasattr(model, "by_hand"):
        model.forward = model.by_hand
    elif by_hand:
        twins = [m for m in map(import_file, options.twins) if case.model in m.TWINS]
        if not twins:
            return None, inputs
        model, _ = twins[0].make(case.model, case.batch)
    return model.to(options.device), inputs


def dynamic_shapes(case: Case, options: argparse.Namespace) -> list[Any] | None:
    """Each size that grows with the batch, with no upper bound."""
    from torch.export import Dim

    if not options.dynamic:
        return None
    few, more = (load(case._replace(batch=batch), options)[1] for batch in (2, 3))
    return [
        [Dim.STATIC if m == n else Dim.DYNAMIC for m, n in zip(a.shape, b.shape)]
        for a, b in zip(few, more)
    ]
