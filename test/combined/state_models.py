"""Layers that assign to their state, by what export must make of them.

Each takes a float tensor of shape (batch, 4). Its keywords are its buffers, or with a
leading underscore its plain attributes.
"""

import copy

import torch


# Later calls give eager's outputs: with the same state, or without some that no output
# reads. Or they could not, and export refuses.
KEPT, WARNED, REFUSED = "kept", "warned", "refused"
MODELS = {}


class Layer(torch.nn.Module):
    def __init__(self, step, state):
        super().__init__()
        self.step = step
        self.weight = torch.nn.Parameter(torch.arange(16.0).view(4, 4).sin())
        for name, value in copy.deepcopy(state).items():
            if name.startswith("_"):
                setattr(self, name, value)
            else:
                self.register_buffer(name, value)

    def forward(self, x):
        return self.step(self, x)


def layer(static, dynamic=None, **state):
    """What becomes of it with a static batch size, and with a dynamic one."""

    def register(step):
        MODELS[step.__name__] = lambda: Layer(step, state), static, dynamic or static

    return register


ROW, EMPTY = torch.tensor([1.0, -2.0, 0.5, 3.0]), torch.empty(0)


@layer(KEPT, mask=None)
def mask_in_two_statements(m, x):
    if m.mask is None:
        m.mask = torch.ones(4, 4).tril()
        m.mask = m.mask.unsqueeze(0)
    return x @ m.mask


@layer(KEPT, mask=None)
def mask_filled_in_place(m, x):
    if m.mask is None:
        m.mask = torch.zeros(4, 4)
        for row in range(4):
            m.mask[row, : row + 1] += row
    return x @ m.mask


@layer(KEPT, mask=None)
def mask_trimmed_on_each_call(m, x):
    if m.mask is None:
        m.mask = torch.ones(4, 4)
    m.mask = m.mask.tril()
    return x @ m.mask


@layer(KEPT, table=None)
def table_from_a_literal(m, x):
    if m.table is None:
        m.table = torch.tensor([1.0, 2.0, 3.0, 4.0]).to(x)
    return x * m.table + torch.tensor([4.0, 3.0, 2.0, 1.0])


@layer(KEPT, merged=None)
def cache_of_a_parameter(m, x):
    if m.merged is None:
        with torch.no_grad():
            m.merged = torch.nn.functional.dropout(m.weight @ m.weight, 0.5, False)
    return x @ m.merged


@layer(KEPT, table=torch.arange(1.0))
def table_extended_by_cat(m, x):
    if m.table.shape[0] < 4:
        m.table = torch.cat([m.table, torch.arange(m.table.shape[0], 4.0)])
    return x + m.table[:4]


@layer(KEPT, table=EMPTY)
def table_as_long_as_the_batch(m, x):
    if m.table.shape[0] < x.shape[0]:
        m.table = torch.arange(x.shape[0]).float().cos()
    return x * m.table[: x.shape[0], None]


@layer(KEPT, cos=None, _length=0)
def rotary_cache(m, x):
    if x.shape[0] > m._length:
        m._length = x.shape[0]
        angles = torch.outer(torch.arange(m._length).float(), torch.arange(4.0))
        m.register_buffer("cos", angles.cos(), persistent=False)
    return x * m.cos[: x.shape[0]]


@layer(KEPT, _cos=None, _length=None)
def rotary_cache_in_an_attribute(m, x):
    if x.shape[0] != m._length:
        m._length = x.shape[0]
        m._cos = torch.arange(x.shape[0]).float().cos()[:, None]
    return x * m._cos


@layer(KEPT)
def buffer_created_from_sizes(m, x):
    if not hasattr(m, "ramp"):
        m.register_buffer("ramp", torch.arange(x.shape[1], dtype=x.dtype))
    return x + m.ramp


@layer(KEPT)
def buffer_created_from_each_input(m, x):
    m.register_buffer("latest", x.mean(0))
    return x - m.latest


@layer(KEPT)
def first_input_that_no_output_reads(m, x):
    if not hasattr(m, "first"):
        m.register_buffer("first", x.clone())
    return x * 2


@layer(KEPT, mean=ROW)
def reshaped_to_itself(m, x):
    m.mean = m.mean.view(1, -1, 1, 1)
    return x[:, :, None, None] - m.mean


@layer(KEPT, mean=ROW)
def reshaped_after_use(m, x):
    result = x - m.mean.flatten()
    m.mean = m.mean.reshape(2, 2)
    return result


@layer(KEPT, table=ROW.double())
def cast_to_the_input(m, x):
    m.table = m.table.type_as(x)
    return x + m.table


@layer(KEPT, table=ROW.long())
def cast_if_needed(m, x):
    if m.table.dtype != x.dtype:
        m.table = m.table.to(x.dtype) / 3
    return x + m.table


@layer(KEPT, table=torch.ones(3, 4))
def reduced_once(m, x):
    if m.table.ndim == 2:
        m.table = m.table.sum(0)
    return x * m.table


@layer(KEPT, scale=ROW, _ready=False)
def scaled_once_behind_a_flag(m, x):
    if not m._ready:
        m.scale = m.scale * 2
        m._ready = True
    return x * m.scale


@layer(KEPT, scale=ROW)
def scaled_once_behind_a_new_flag(m, x):
    if not hasattr(m, "ready"):
        m.scale = m.scale * 2
        m.ready = True
    return x * m.scale


@layer(KEPT, mean=ROW, _calls=0)
def average_beside_a_python_counter(m, x):
    m._calls += 1
    m.mean = 0.9 * m.mean + 0.1 * x.mean(0)
    return x - m.mean


@layer(KEPT, membrane=None)
def reset_to_none(m, x):
    m.membrane = None
    for _ in range(3):
        if m.membrane is None:
            m.membrane = torch.zeros_like(x)
        m.membrane = 0.9 * m.membrane + x
    return m.membrane


@layer(KEPT, membrane=None)
def reset_when_the_call_ends(m, x):
    for _ in range(2):
        m.membrane = x if m.membrane is None else m.membrane * 0.5 + x
    result, m.membrane = m.membrane, None
    return result


@layer(WARNED, membrane=torch.zeros(1))
def reset_to_zeros_of_its_own_shape(m, x):
    m.membrane = torch.zeros_like(m.membrane)
    m.membrane = m.membrane + x.sum(0)
    return m.membrane.relu()


@layer(KEPT, membrane=None)
def reset_in_place(m, x):
    if m.membrane is None:
        m.membrane = torch.zeros(4)
    m.membrane.zero_()
    m.membrane += x.sum(0)
    return x * m.membrane


@layer(KEPT, attention=None)
def stash(m, x):
    m.attention = (x @ x.t()).softmax(-1)
    return m.attention @ x


@layer(KEPT, _attention=None)
def stash_in_an_attribute(m, x):
    m._attention = (x @ x.t()).softmax(-1)
    return m._attention @ x


@layer(KEPT, mask=None)
def mask_and_control_flow(m, x):
    if m.mask is None:
        m.mask = torch.ones(4, 4).triu()
    y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x @ m.mask,))
    return y[y > 0].sum()


@layer(WARNED, peak=torch.tensor(0))
def peak_of_another_dtype(m, x):
    m.peak = torch.maximum(m.peak, x.max())
    return x * 2


@layer(WARNED, low=torch.tensor(float("inf")))
def observer_that_widens(m, x):
    m.low = torch.minimum(m.low, x.amin(0))
    return x.relu()


@layer(WARNED, log=EMPTY)
def log_that_grows(m, x):
    m.log = torch.cat([m.log, x.mean().view(1)])
    return x + 1


@layer(KEPT, total=None)
def total_that_starts_as_none(m, x):
    m.total = x.sum() if m.total is None else m.total + x.sum()
    return x + 1


@layer(KEPT, WARNED, last=torch.zeros(2, 4), drift=torch.zeros(4))
def drift_from_the_last_batch(m, x):
    m.drift = x.mean(0) - m.last.mean(0)
    m.last = x.clone()
    return x * 2


@layer(KEPT, level=torch.zeros(1))
def scalar_for_one_element(m, x):
    result, m.level = x - m.level * 0.5, x.mean()
    return result


@layer(KEPT, level=ROW)
def scalar_for_a_row(m, x):
    result, m.level = x - m.level, x.argmax()
    return result


@layer(KEPT, hidden=ROW, mask=None)
def recurrence_beside_a_mask(m, x):
    if m.mask is None:
        m.mask = torch.eye(4)
    m.hidden = (m.hidden @ m.weight * m.mask[0] + x.sum(0)).tanh()
    return x * m.hidden


@layer(KEPT, cache=torch.zeros(3, 4), at=torch.tensor([0]), mask=None)
def ring_beside_a_mask(m, x):
    if m.mask is None:
        m.mask = torch.ones(3).cumsum(0)
    m.cache[m.at] = x[:1]
    m.cache[:, 0].mul_(0.5)
    m.at = (m.at + 1) % 3
    return m.mask @ m.cache


@layer(REFUSED, last=torch.zeros(1))
def shape_is_read(m, x):
    result, m.last = x * m.last.shape[0], x.sum(0)
    return result


@layer(REFUSED, last=ROW)
def dtype_is_read(m, x):
    result, m.last = x.to(m.last.dtype), x[0].double()
    return result


@layer(KEPT, REFUSED, last=torch.zeros(2, 4))
def last_batch_size_is_read(m, x):
    result, m.last = x * m.last.shape[0], x.clone()
    return result


@layer(KEPT, REFUSED, scale=None)
def first_batch_size_is_kept(m, x):
    if m.scale is None:
        m.scale = torch.ones(4) / x.shape[0]
    return x * m.scale


@layer(KEPT, REFUSED, ramp=EMPTY)
def table_that_depends_on_its_length(m, x):
    if m.ramp.shape[0] < x.shape[0]:
        m.ramp = torch.arange(x.shape[0]) / x.shape[0]
    # Before 2.13, Dynamo fixes the size in a slice.
    return x * m.ramp.narrow(0, 0, x.shape[0]).unsqueeze(1)


@layer(REFUSED, first=None)
def first_input_is_kept(m, x):
    if m.first is None:
        m.first = x.mean(0)
    return x - m.first


@layer(REFUSED, noise=None)
def first_draw_is_kept(m, x):
    if m.noise is None:
        m.noise = torch.rand(4)
    return x + m.noise


@layer(REFUSED, count=None)
def counter_that_starts_as_none(m, x):
    if m.count is None:
        m.count = torch.zeros(())
    m.count += 1
    return x * m.count


@layer(REFUSED, cache=torch.empty(0, 4))
def cache_that_grows(m, x):
    m.cache = torch.cat([m.cache, x])
    return m.cache.sum(0)


@layer(REFUSED, bank=torch.empty(0, 4))
def bank_that_is_read_once_full(m, x):
    m.bank = torch.cat([m.bank, x[:1]])
    return x - m.bank.mean(0) if m.bank.shape[0] > 5 else x + 0


@layer(REFUSED, a=None, b=None, c=None)
def delay_line_that_starts_as_none(m, x):
    result = x + (0 if m.c is None else m.c)
    m.a, m.b, m.c = x[0], m.a, m.b
    return result


@layer(REFUSED, peak=torch.tensor(0), seen=torch.zeros(()))
def statistic_read_one_call_later(m, x):
    result, m.seen = x + m.seen, m.peak.float()
    m.peak = torch.maximum(m.peak, x.max())
    return result


@layer(REFUSED, mean=ROW, _ready=False)
def initialized_from_the_first_batch(m, x):
    m.mean = 0.5 * (m.mean + x.mean(0)) if m._ready else x.mean(0)
    m._ready = True
    return x - m.mean


@layer(REFUSED, _hidden=None)
def recurrence_in_an_attribute(m, x):
    m._hidden = x.sum(0) if m._hidden is None else m._hidden + x.sum(0)
    return x * m._hidden


@layer(REFUSED, _previous=ROW)
def previous_input_in_an_attribute(m, x):
    result, m._previous = x - m._previous, x[0]
    return result
