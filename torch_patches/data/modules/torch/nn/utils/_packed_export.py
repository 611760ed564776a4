"""Packed sequences in export, where the values of batch_sizes are not known."""

import torch
from torch import Tensor


__all__ = ["batch_indices", "pad", "row_positions", "valid_steps"]


def batch_indices(batch_sizes: Tensor) -> Tensor:
    """``arange`` of the number of sequences, which Dynamo takes as one call."""
    # The fake kernel of _pack_padded_sequence knows it without the data
    count = getattr(batch_sizes, "_sequence_count", None)
    if count is None:
        count = batch_sizes[0].item()
        torch._check(count > 0)
    return torch.arange(count, device="cpu")


def valid_steps(batch_sizes: Tensor, count: int) -> Tensor:
    """For each step and each sequence, whether the sequence lasts until that step."""
    return torch.arange(count, device="cpu") < batch_sizes.unsqueeze(1)


def row_positions(data: Tensor, batch_sizes: Tensor) -> tuple[Tensor, Tensor]:
    """The step and the sequence of each row of the packed data."""
    rows = torch.arange(data.size(0), device="cpu")
    starts = batch_sizes.cumsum(0) - batch_sizes
    steps = torch.zeros_like(rows).scatter(0, starts, 1).cumsum(0) - 1
    return steps, rows - starts[steps]


def pad(
    sequence: tuple[Tensor, Tensor, Tensor | None, Tensor | None],
    batch_first: bool,
    padding_value: float,
    total_length: Tensor | int | None,
) -> tuple[Tensor, Tensor]:
    """``pad_packed_sequence``, whose kernel reads batch_sizes and takes no symbol."""
    data, batch_sizes, _, unsorted_indices = sequence
    if total_length is None:
        total_length = batch_sizes.size(0)
    elif isinstance(total_length, Tensor):
        total_length = total_length.item()
    torch._check(total_length >= batch_sizes.size(0))
    count = batch_indices(batch_sizes).size(0)
    padded = data.new_full((total_length, count, *data.shape[1:]), padding_value)
    padded = padded.index_put(row_positions(data, batch_sizes), data)
    lengths = valid_steps(batch_sizes, count).sum(0)
    if batch_first:
        padded = padded.transpose(0, 1)
    if unsorted_indices is None:
        return padded, lengths
    padded = padded.index_select(0 if batch_first else 1, unsorted_indices)
    return padded, lengths[unsorted_indices.cpu()]
