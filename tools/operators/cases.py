"""Calls of the operators in PyTorch's database, in each variant."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from operators import inputs
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import (
    BinaryUfuncInfo,
    OpInfo,
    ReductionOpInfo,
    UnaryUfuncInfo,
)
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only


# More than a vector of bytes, and a tail at every width.
LENGTH = 83
ROWS = 19

DTYPES = ("uint8", "int8", "int16", "bool", "bfloat16")
LAYOUTS = {
    "offset": inputs.with_offset,
    "strided": inputs.with_odd_strides,
    "sliced": inputs.spread,
}
VARIANTS = (*DTYPES, "mixed", "scalar", *LAYOUTS)
FAMILIES = ("reduction", "binary", "unary", "other")

PAIRS = (
    (torch.uint8, torch.int8),
    (torch.bfloat16, torch.float32),
    (torch.bool, torch.uint8),
    (torch.int16, torch.bfloat16),
    (torch.float16, torch.int64),
)
SCALARS = (
    (torch.uint8, -3),
    (torch.int8, 200),
    (torch.int16, 2.5),
    (torch.bool, True),
    (torch.bfloat16, 0.3),
)

# Parts of the names of operators whose result is random or uninitialized.
UNSPECIFIED = (
    *("bernoulli", "cauchy", "dropout", "empty", "exponential", "fractional"),
    *("geometric", "jiterator", "lowrank", "multinomial", "rand", "resize", "rrelu"),
    *("log_normal", "uniform"),
)
# Tiling repeats indices, and the order of writes to one place is not specified.
NOT_TILED = ("scatter", "index_put", "index_copy", "put", "unpool")

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable[..., Any]
    arguments: Arguments
    # Applied to each float32 tensor inside the graph.
    prepare: Callable[[torch.Tensor], torch.Tensor] | None = None

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [x for x in tree_leaves(self.arguments) if isinstance(x, torch.Tensor)]

    def __call__(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        if self.prepare:
            tensors = tuple(
                self.prepare(t) if t.dtype == torch.float32 else t for t in tensors
            )
        rest = iter(tensors)
        args, kwargs = tree_map_only(torch.Tensor, lambda _: next(rest), self.arguments)
        results = tree_leaves(self.function(*args, **kwargs))
        results = [x for x in results if isinstance(x, torch.Tensor)]
        # A store wraps a narrow integer around, which hides that its user saw it whole.
        narrow = (torch.uint8, torch.int8, torch.int16)
        return results + [x.float() for x in results if x.dtype in narrow]

    def eager(self) -> list[torch.Tensor]:
        return self(*self.tensors)

    def is_valid(self) -> bool:
        try:
            results = self.eager()
        except Exception:
            return False
        everything = [*results, *self.tensors]
        return bool(results) and all(x.layout == torch.strided for x in everything)

    def describe(self) -> str:
        def brief(x: torch.Tensor) -> str:
            return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}"

        args, kwargs = tree_map_only(torch.Tensor, brief, self.arguments)
        words = [*map(str, args), *(f"{key}={x}" for key, x in kwargs.items())]
        return ", ".join(words).replace("'", "")


def family(op: OpInfo) -> str:
    if isinstance(op, ReductionOpInfo) or "reduction_" in op.variant_test_name:
        return "reduction"
    if isinstance(op, BinaryUfuncInfo):
        return "binary"
    return "unary" if isinstance(op, UnaryUfuncInfo) else "other"


def operators() -> dict[str, OpInfo]:
    return {
        op.full_name: op
        for op in sorted(op_db, key=lambda op: FAMILIES.index(family(op)))
        if op.name != "normal" and not any(word in op.name for word in UNSPECIFIED)
    }


def database_samples(op: OpInfo, dtype: torch.dtype) -> list[Arguments]:
    """The largest first."""
    if dtype not in op.supported_dtypes("cpu"):
        return []
    samples = itertools.islice(op.sample_inputs("cpu", dtype, set_seed=False), 40)
    found = [((s.input, *s.args), s.kwargs) for s in samples]
    sizes = lambda s: [x.numel() for x in tree_leaves(s) if isinstance(x, torch.Tensor)]
    return sorted(found, key=lambda s: -min(sum(sizes(s)), 100))


def map_data(function: Callable[..., Any], dtype: torch.dtype, tree: Any) -> Any:
    """Leaves out indices and masks, which have another dtype."""
    apply = lambda x: function(x) if x.dtype == dtype else x
    return tree_map_only(torch.Tensor, apply, tree)


def lengthened(op: OpInfo, sample: Arguments) -> Arguments:
    """The sample with a long last dimension, if the operator takes that."""
    first = tree_leaves(sample)[0] if tree_leaves(sample) else None
    if not isinstance(first, torch.Tensor) or not first.dim() or not first.numel():
        return sample
    if any(word in op.name for word in NOT_TILED) or first.layout != torch.strided:
        return sample
    old = first.shape[-1]
    new = LENGTH if first.shape.count(old) == 1 else ROWS
    if old > new or first.shape.count(old) > 3:
        return sample
    tile = lambda x: inputs.tiled(x, old, new) if x.layout == torch.strided else x
    long = tree_map_only(torch.Tensor, tile, sample)
    return long if Case("", op.op, long).is_valid() else sample


def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[Arguments]:
    found = database_samples(op, dtype)
    if not found:
        return
    make = lambda: inputs.awkward((3 * LENGTH,), dtype)
    if family(op) == "reduction":
        x = inputs.lopsided((LENGTH, LENGTH), dtype)
        if op.variant_test_name == "reduction_no_dim":
            yield from (((row.clone(),), {}) for row in x[:2])
        else:
            yield from (((x,), {"dim": dim}) for dim in (1, 0))
    elif family(op) == "binary":
        left, right = make(), make()
        kwargs = op.sample_kwargs("cpu", dtype, left)[0]
        if not Case("", op.op, ((left, right), kwargs)).is_valid():
            # Integers have no quotient by zero.
            right = torch.where(right == 0, torch.ones_like(right), right)
        yield (left, right), kwargs
    elif family(op) == "unary":
        args, kwargs = found[0]
        yield (make(), *args[1:]), kwargs
    else:
        for sample in found:
            sample = lengthened(op, sample)
            if not dtype.is_floating_point:
                refill = lambda x: inputs.awkward(tuple(x.shape), dtype)
                extreme = map_data(refill, dtype, sample)
                if Case("", op.op, extreme).is_valid():
                    sample = extreme
            yield sample


def mixed(op: OpInfo, first: torch.dtype, rest: torch.dtype) -> Iterator[Arguments]:
    for sample in itertools.islice(samples(op, torch.float32), 6):
        leaves, spec = tree_flatten(sample)
        data = [
            i
            for i, x in enumerate(leaves)
            if isinstance(x, torch.Tensor) and x.dtype == torch.float32
        ]
        if len(data) < 2:
            continue
        make = inputs.awkward if family(op) == "binary" else inputs.ordinary
        for i, dtype in zip(data, itertools.chain([first], itertools.repeat(rest))):
            leaves[i] = make(tuple(leaves[i].shape), dtype)
        if not Case("", op.op, spec.unflatten(leaves)).is_valid():
            leaves[data[1]] = leaves[data[1]].masked_fill(leaves[data[1]] == 0, 1)
        yield spec.unflatten(leaves)


def groups(op: OpInfo, variant: str) -> Iterator[Iterator[Arguments]]:
    """Samples, of which a few are taken from each group."""
    if variant in DTYPES:
        yield samples(op, getattr(torch, variant))
    elif variant in LAYOUTS:
        lay_out = lambda x: LAYOUTS[variant](x) if x.layout == torch.strided else x
        yield (map_data(lay_out, torch.float32, s) for s in samples(op, torch.float32))
    elif variant == "mixed":
        yield from (mixed(op, *pair) for pair in PAIRS)
    elif family(op) == "binary":
        for dtype, number in SCALARS:
            yield iter([((a[0], number), kwargs) for a, kwargs in samples(op, dtype)])


def cases(op: OpInfo, variant: str, count: int) -> Iterator[Case]:
    """Up to `count` calls that eager accepts, from each group."""
    torch.manual_seed(0)
    prepare = inputs.sliced if variant == "sliced" else None
    count = max(count, 2) if family(op) == "reduction" else count
    for group, arguments in enumerate(groups(op, variant)):
        calls = (Case("", op.op, sample, prepare) for sample in arguments)
        valid = itertools.islice(filter(Case.is_valid, calls), count)
        for index, case in enumerate(valid):
            yield replace(case, name=f"{op.full_name} {variant} {group}.{index}")
