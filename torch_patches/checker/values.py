"""Makes tensors that differ from an example, but are of its kind.

The kind is read from the example's values, and from the argument's name where
those say too little: a tensor of ones may be a mask or plain data.
"""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch_patches.checker.calls import laid_out_like, rank
from torch_patches.checker.snapshot import has_memory


#: From here on, a float stands for "masked out" rather than for a quantity.
HUGE = 1e4
_POSITIONS = re.compile(r"pos|offset|ptr|cu_seq", re.IGNORECASE)
# The spread and the shift of successive draws, so that branches go both ways.
_DRAWS = ((1.0, 0.0), (3.0, 1.0), (0.3, -1.0))


def can_vary(value: object) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and has_memory(value)
        and not value.is_quantized
        and value.numel() > 0
    )


def widened(tensor: torch.Tensor) -> torch.Tensor:
    """In a type that has arithmetic, which float8 and most unsigned ones lack."""
    tensor = tensor.detach()
    if tensor.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return tensor.long()
    is_float8 = tensor.is_floating_point() and tensor.element_size() == 1
    return tensor.float() if is_float8 else tensor


def resized(example: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Stretch the example, so that padding stays at the end and ids stay in range."""
    if tuple(shape) == example.shape:
        return example
    if not example.numel() or 0 in shape:
        return laid_out_like(example, torch.zeros(shape))
    result = source = widened(example).cpu()
    for dim, (old, new) in enumerate(zip(example.shape, shape)):
        result = result.index_select(dim, torch.arange(new) * old // new)
    if _is_causal(source):
        below = torch.ones(shape[-2:], dtype=torch.bool).tril(shape[-1] - shape[-2])
        result = torch.where(below, source.flatten()[0], _corner(source))
        result = result.expand(shape)
    elif _is_integer(source) and source.dtype != torch.bool and _counts_up(source):
        result = result[..., :1] + torch.arange(shape[-1])
    return laid_out_like(example, result)


def varied(name: str, example: torch.Tensor, draw: int) -> torch.Tensor:
    """Other values of the same shape, from torch's global generator."""
    source = widened(example).cpu()
    if source.is_complex():
        values = torch.randn_like(source) * source.abs().mean()
    elif _is_mask(name, source):
        values = _mask(source, draw)
    elif source.is_floating_point():
        values = _floats(source.double(), draw)
    else:
        values = _integers(name, source.long(), draw)
    return laid_out_like(example, values)


def extremes(name: str, example: torch.Tensor) -> dict[str, torch.Tensor]:
    """Values far from the example's, which may take the other side of a branch."""
    x = widened(example)
    if x.is_complex() or is_position(name, x) or _is_causal(x.cpu()):
        return {}
    if _is_mask(name, x.cpu()):
        values = {"unmasked": x.flatten()[0], "inverted": x.flip(-1) if x.ndim else x}
    elif x.is_floating_point():
        factors = {"large": 30, "small": 0.01, "huge": 1000, "tiny": 1e-5}
        values = {word: x * factor for word, factor in factors.items()}
        size = x.abs()
        values |= {"positive": size, "negative": -size, "zero": x * 0}
        values |= {"large positive": size * 100, "large negative": size * -100}
        # Infinities and the like mask something out.
        values = {word: torch.where(size < HUGE, v, x) for word, v in values.items()}
    else:
        values = {"lowest": x.min(), "highest": x.max(), "zero": x * 0}
    return {w: laid_out_like(example, v.expand(x.shape)) for w, v in values.items()}


def is_position(name: str, value: object) -> bool:
    """Whether this tells where in a sequence the call's tokens lie."""
    if "pos" not in name.lower():
        return False
    if not isinstance(value, torch.Tensor):
        return type(value) is int
    if not can_vary(value) or value.dtype not in (torch.int32, torch.int64):
        return False
    return value.ndim == 0 or value.shape[-1] == 1 or _counts_up(value)


def counts_from_zero(value: Any) -> bool:
    """Such a row may be positions, whatever its name."""
    is_row = is_position("pos", value) and rank(value) > 0 and value.shape[-1] > 1
    return is_row and not value[..., 0].any()


def counted_from(first: Any, positions: torch.Tensor) -> torch.Tensor:
    """Positions of the same shape that start at `first`, a number or one for each row."""
    steps = torch.arange(positions.shape[-1]) if positions.ndim else torch.tensor(0)
    values = first + steps.to(positions.device)
    return laid_out_like(positions, values.expand(positions.shape))


def _is_integer(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


def _counts_up(tensor: torch.Tensor) -> bool:
    if tensor.ndim == 0 or tensor.shape[-1] < 2:
        return False
    return bool((tensor.long().diff() == 1).all())


def _corner(tensor: torch.Tensor) -> torch.Tensor:
    return tensor[..., :1, -1:].flatten()[0]


def _is_causal(tensor: torch.Tensor) -> bool:
    if tensor.ndim < 2 or not 1 < tensor.shape[-2] <= tensor.shape[-1]:
        return False
    rows, columns = tensor.shape[-2:]
    below = torch.ones(rows, columns, dtype=torch.bool).tril(columns - rows)
    first, corner = tensor.flatten()[0], _corner(tensor)
    return bool(first != corner and (tensor == torch.where(below, first, corner)).all())


def _is_mask(name: str, tensor: torch.Tensor) -> bool:
    if tensor.dtype == torch.bool:
        return True
    values = tensor.double()
    zero, one, off = values == 0, values == 1, values <= -HUGE
    if not ((zero | one).all() or (zero | off).all()):
        return False
    is_mixed = bool(zero.any() and not zero.all())
    return "mask" in name.lower() or (is_mixed and not _counts_up(tensor))


def _mask(mask: torch.Tensor, draw: int) -> torch.Tensor:
    if mask.numel() == 1:
        return ~mask if mask.dtype == torch.bool and draw % 2 == 0 else mask
    if _is_causal(mask) or (mask.is_floating_point() and not mask.any()):
        return mask
    length, first = mask.shape[-1], mask[..., :1]
    switches = (mask[..., 1:] != mask[..., :-1]).sum(-1, keepdim=True)
    if switches.max() > 1:
        return mask.gather(-1, torch.rand(mask.shape).argsort(-1))
    # Padding. Each row keeps how it starts, so that none is masked out whole.
    if switches.any():
        rest = mask[..., -1:]
    else:
        rest = torch.where(first == mask.max(), first == 0, first).to(mask.dtype)
    boundary = torch.randint(1, max(length, 2), first.shape)
    return torch.where(torch.arange(length) < boundary, first, rest)


def _integers(name: str, example: torch.Tensor, draw: int) -> torch.Tensor:
    low, high, count = int(example.min()), int(example.max()), example.numel()
    if count == 1:
        return example + (1, -1 if low > 1 else 2, 3)[draw % 3]
    if _POSITIONS.search(name):
        return example
    if low == high:
        low, high = min(low, 1), max(high, 1)
    span = min(high - low + 1, 2**62)
    if example.unique().numel() == count and span <= 2**20:
        # Writes through repeated indices have no defined order.
        values = low + torch.randperm(span)[:count].view(example.shape)
    else:
        values = low + torch.randint(span, example.shape)
    steps = example.diff()
    if example.shape[-1] > 3 and steps.any() and not _counts_up(example):
        if (steps >= 0).all() or (steps <= 0).all():
            return values.sort(descending=bool(steps.sum() < 0)).values
    return values


def _floats(example: torch.Tensor, draw: int) -> torch.Tensor:
    ordinary = example.isfinite()
    if not ordinary.any():
        return example
    known = example[ordinary]
    low, high = float(known.min()), float(known.max())
    size = float(known.abs().median()) or float(known.abs().mean()) or 1.0
    spread, shift = _DRAWS[draw % len(_DRAWS)]
    uniform = 0.02 + 0.96 * torch.rand_like(example)
    if low < 0 < high or low == high == 0:
        values = (torch.randn_like(example) * spread + shift) * size
        if -1 <= low < high <= 1 and spread <= 1:
            values = values.tanh()
    elif 0 <= low < high <= 1:
        values = uniform ** (1 / spread)
        if (example.sum(-1) - 1).abs().max() < 1e-3:
            values = values / values.sum(-1, keepdim=True)
    else:
        values = uniform * 2 * spread * size * (1 if high > 0 else -1)
    is_square = example.ndim > 1 and example.shape[-1] == example.shape[-2]
    if is_square and low < high and torch.equal(example, example.mT):
        values = (values + values.mT) / 2
    return torch.where(ordinary, values, example)
