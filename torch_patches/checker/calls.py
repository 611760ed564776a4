"""The arguments of one call, and trials made of several."""

import inspect
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch_patches.checker.snapshot import has_memory


@dataclass
class Call:
    """Arguments, flattened in export's order. Whoever runs them gets copies."""

    leaves: list[Any]
    spec: pytree.TreeSpec

    @classmethod
    def of(cls, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Call":
        return cls(*pytree.tree_flatten((tuple(args), dict(kwargs)))).map(copy_tensor)

    def map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Call":
        """Change each tensor. One that is passed twice stays one tensor."""
        tensors = {id(x): x for x in self.leaves if isinstance(x, torch.Tensor)}
        changed = {key: change(tensor) for key, tensor in tensors.items()}
        return Call([changed.get(id(x), x) for x in self.leaves], self.spec)

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return pytree.tree_unflatten(self.map(copy_tensor).leaves, self.spec)

    def names(self, model: torch.nn.Module) -> list[str]:
        """What `forward` calls each leaf."""
        args, kwargs = pytree.tree_unflatten(self.leaves, self.spec)
        positional = positional_names(model)
        positional += [f"args[{i}]" for i in range(len(positional), len(args))]
        return [
            name + pytree.keystr(path)
            for name, value in [*zip(positional, args), *kwargs.items()]
            for path, _ in pytree.tree_flatten_with_path(value)[0]
        ]


@dataclass
class Trial:
    """Calls that are made in a row, starting from the model's first state."""

    label: str
    calls: list[Call]
    #: The user vouches for these inputs, so no guard may turn them down.
    given: bool = False
    #: A program may reject this trial with any error.
    optional: bool = False
    #: The values may be invalid, so only the error of a guard counts.
    doubtful: bool = False
    #: The parameters get other values first, as from a checkpoint.
    reweighted: bool = False
    #: The label of the trial whose input comes last here.
    ends: str = ""

    def is_among(self, labels: Container[str]) -> bool:
        return self.label in labels or self.ends in labels

    def where(self, index: int) -> str:
        if len(self.calls) == 1 or self.ends:
            return f"on {self.label}"
        return f"on call {index + 1} of {self.label}"


def positional_names(model: torch.nn.Module) -> list[str]:
    return [
        name
        for name, parameter in inspect.signature(model.forward).parameters.items()
        if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    ]


def rank(value: Any) -> int:
    return value.ndim if isinstance(value, torch.Tensor) else -1


def copy_tensor(tensor: torch.Tensor) -> torch.Tensor:
    if not has_memory(tensor) or tensor.is_quantized:
        return tensor.detach().clone()
    return laid_out_like(tensor, tensor.detach())


def laid_out_like(example: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """A copy of `values` with the example's layout, which a program may rely on."""
    options = {"dtype": example.dtype, "device": example.device}
    if 0 in example.stride() or example.is_contiguous():
        result = torch.empty(values.shape, **options)
    elif values.shape == example.shape:
        result = torch.empty_strided(example.shape, example.stride(), **options)
    else:
        result = torch.empty_permuted(values.shape, example.dim_order(), **options)
    return result.copy_(values).requires_grad_(example.requires_grad)


def children(value: Any) -> dict[Any, Any] | None:
    """Like pytree's, but also for classes that are registered without keys."""
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if pytree.tree_is_leaf(value):
        return None
    return dict(enumerate(pytree.tree_leaves(value, is_leaf=lambda x: x is not value)))


def named_parts(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Each leaf, and the kind of each container."""
    if (parts := children(value)) is None:
        yield path, value
        return
    for kind in (list, tuple, dict):
        if isinstance(value, kind):
            yield path, kind
    for key, child in parts.items():
        yield from named_parts(child, f"{path}[{key!r}]")
