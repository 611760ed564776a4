"""Recurrent layers over a packed sequence whose batch sizes are not known.

The scan runs over the padded batch, and a sequence rests where it has no data.
"""

from collections.abc import Callable, Sequence

from torch import Tensor
from torch._decomp._rnn_scan import lstm_layer, may_scan, scan_steps
from torch._subclasses.fake_tensor import is_fake
from torch.nn.utils._packed_export import row_positions, valid_steps


__all__ = ["has_unknown_sizes", "packed_lstm_layer", "packed_rnn_layer"]


def has_unknown_sizes(batch_sizes: Tensor) -> bool:
    return is_fake(batch_sizes) and may_scan(batch_sizes)


def _pad(
    data: Tensor, batch_sizes: Tensor, count: int
) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor]]:
    """The padded batch, a mask of its data, and the index that packs it again."""
    positions = row_positions(data, batch_sizes)
    padded = data.new_zeros(batch_sizes.size(0), count, data.size(1))
    active = valid_steps(batch_sizes, count).unsqueeze(2).to(data.device)
    return padded.index_put(positions, data), active, positions


def packed_rnn_layer(
    inp: Tensor,
    hidden: Tensor,
    params: Sequence[Tensor],
    has_biases: bool,
    hidden_fn: Callable[..., Tensor],
    batch_sizes: Tensor,
    reverse: bool,
) -> tuple[Tensor, Tensor]:
    def step(
        x: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor | None]
    ) -> list[Tensor]:
        return [hidden_fn(x, states[0], *weights)]

    ih_bias, hh_bias = params[2:4] if has_biases else (None, None)
    weights = [params[0], ih_bias, params[1], hh_bias]
    padded, active, positions = _pad(inp, batch_sizes, hidden.size(0))
    out, (hidden,) = scan_steps(step, padded, [hidden], weights, reverse, active)
    return out[positions], hidden


def packed_lstm_layer(
    inp: Tensor,
    hidden: Sequence[Tensor],
    params: Sequence[Tensor],
    has_biases: bool,
    batch_sizes: Tensor,
    reverse: bool,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    padded, active, positions = _pad(inp, batch_sizes, hidden[0].size(0))
    out, last = lstm_layer(padded, hidden, params, has_biases, reverse, active)
    return out[positions], last
