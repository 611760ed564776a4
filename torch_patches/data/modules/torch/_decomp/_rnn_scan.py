"""Recurrent layers as a scan, for sequences whose length is not known.

The other decompositions loop in Python, which specializes the length.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._decomp.decompositions import lstm_cell
from torch._functorch import config as functorch_config
from torch._guards import TracingContext
from torch._higher_order_ops.scan import scan_op
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import free_symbols, has_static_value


__all__ = ["keeps_length", "lstm_layer", "may_scan", "rnn_layer", "scan_steps"]

# (input, states, weights) -> next states, of which the first is the output
_Step = Callable[[Tensor, Sequence[Tensor], Sequence[Tensor | None]], Sequence[Tensor]]


def may_scan(inp: Tensor) -> bool:
    """True in export, and where shapes are only propagated, as in a pass.

    torch.compile and make_fx unroll, since they can trace again for another length.
    So does draft_export, which needs the real value of each step.
    """
    if functorch_config.fake_tensor_propagate_real_tensors:
        return False
    if torch.compiler.is_exporting():
        return True
    recording = get_proxy_mode() is not None or TracingContext.try_get() is not None
    fake = isinstance(inp, FakeTensor)  # Python only; noqa: ISINSTANCE_FAKE_TENSOR
    return fake and not recording


def keeps_length(inp: Tensor) -> bool:
    return not has_static_value(inp.size(0)) and may_scan(inp)


def _cast(tensor: Tensor, like: Tensor) -> Tensor:
    return tensor if tensor.dtype == like.dtype else tensor.to(like.dtype)


def _refuse_gradient(grad: Tensor) -> None:
    raise RuntimeError(
        "Cannot trace the gradient of a recurrent layer whose sequence length is "
        "dynamic. Make the length static, or differentiate the exported module."
    )


def _infer_scan(
    combine: Callable[..., list[Tensor]],
    init: Sequence[Tensor],
    xs: Sequence[Tensor],
    weights: Sequence[Tensor],
) -> list[Tensor]:
    """Fake tensors like the results of scan, for a graph that keeps the layer whole.

    One step tells their shapes, while scan would trace and partition its backward.
    """
    *last, output = combine(*init, *(x.sum(0, dtype=x.dtype) for x in xs), *weights)
    outputs = output.expand(xs[0].size(0), *output.shape)
    results = [*last, outputs.clone(memory_format=torch.contiguous_format)]
    for result in results:
        if result.requires_grad:
            result.register_hook(_refuse_gradient)
    return results


def scan_steps(
    step: _Step,
    inputs: Tensor,
    states: Sequence[Tensor],
    weights: Sequence[Tensor | None],
    reverse: bool,
    active: Tensor | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """The output of each step along the first dimension, and the last states.

    Where ``active`` is false, a step leaves the states as they are.
    """
    torch._check(inputs.size(0) > 0, lambda: "Expected a sequence length above 0")
    xs = [inputs] if active is None else [inputs, active]
    count = len(states)

    def combine(*args: Tensor) -> list[Tensor]:
        before, x = args[:count], args[count : count + len(xs)]
        given = iter(args[count + len(xs) :])
        after = step(x[0], before, [w if w is None else next(given) for w in weights])
        # The output may not alias a carry
        output = after[0].clone()
        # Under autocast a step may change the dtype, which a carry may not
        after = list(map(_cast, after, before))
        if active is not None:
            after = [torch.where(x[1], new, old) for new, old in zip(after, before)]
        return [*after, output]

    # Each carry needs memory of its own, with the strides that a step gives it
    init = [state.clone(memory_format=torch.contiguous_format) for state in states]
    xs = [x.flip(0) for x in xs] if reverse else xs
    operands = [weight for weight in weights if weight is not None]
    if (mode := get_proxy_mode()) is None:
        *last, output = _infer_scan(combine, init, xs, operands)
    else:
        # Inductor expects the symbols of the shapes as operands, as Dynamo passes them
        traced = mode.tracer.sympy_expr_tracker
        symbols = [traced[s].value for s in free_symbols(inputs.shape) if s in traced]
        *last, output = scan_op(combine, init, xs, (*operands, *symbols))
    last[0] = _cast(last[0], output)
    return output.flip(0) if reverse else output, last


def rnn_layer(
    inp: Tensor,
    hidden: Tensor,
    params: Sequence[Tensor],
    has_biases: bool,
    hidden_fn: Callable[..., Tensor],
    reverse: bool,
) -> tuple[Tensor, Tensor]:
    def step(
        x: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor | None]
    ) -> list[Tensor]:
        return [hidden_fn(x, states[0], None, None, *weights)]

    ih_bias, hh_bias = params[2:4] if has_biases else (None, None)
    inputs = F.linear(inp, params[0], ih_bias)
    out, (hidden,) = scan_steps(step, inputs, [hidden], [params[1], hh_bias], reverse)
    return out, hidden


def lstm_layer(
    inp: Tensor,
    hidden: Sequence[Tensor],
    params: Sequence[Tensor],
    has_biases: bool,
    reverse: bool,
    active: Tensor | None = None,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    def step(
        x: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor | None]
    ) -> Sequence[Tensor]:
        return lstm_cell(x, *states, *weights, chunk_dim=1)

    ih_bias, hh_bias = params[2:4] if has_biases else (None, None)
    weights = [params[1], hh_bias, params[-1] if len(params) in (3, 5) else None]
    inputs = F.linear(inp, params[0], ih_bias)
    out, (hx, cx) = scan_steps(step, inputs, hidden, weights, reverse, active)
    return out, (hx, cx)
