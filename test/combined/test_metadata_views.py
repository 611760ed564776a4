# Owner(s): ["oncall: export"]
"""State made of generated views of one array keeps its values through each step."""

import copy
import os

import numpy as np
from helpers import save_and_load
from hypothesis import given, settings, strategies as st

import torch
from torch.export import export, unflatten


VIEWS = {
    "conj": torch.conj,
    "real": torch.real,
    "imag": lambda t: t.imag if t.is_complex() else t,
    "bits": lambda t: t.view(torch.int32) if is_plain(t) else t,
    "empty": lambda t: t[:0],
    "tail": lambda t: t[1:],
    "every_other": lambda t: t[::2],
    "expand": lambda t: t.expand(2, *t.shape),
}
PARTS = [slice(None), slice(2), slice(2, None), slice(None, None, 2)]


def is_plain(t):
    return t.stride(-1) == 1 and not t.is_conj() and not t.is_neg()


class Holder(torch.nn.Module):
    def forward(self, x):
        return [x * getattr(self, name) for name in self.names]


@settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "30")),
    derandomize=True,
    database=None,
    deadline=None,
)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(PARTS),
            st.lists(st.sampled_from(sorted(VIEWS)), max_size=3),
            st.sampled_from(["buffer", "parameter", "constant"]),
        ),
        min_size=2,
        max_size=4,
    )
)
def test_views_keep_their_values(recipes):
    array = (np.arange(1, 7) * (1 + 2j)).astype(np.complex64)
    bases = {str(part): torch.from_numpy(array[part]) for part in PARTS}
    model, x = Holder(), torch.tensor(1)
    model.names = [f"t{index}" for index in range(len(recipes))]
    for name, (part, views, kind) in zip(model.names, recipes):
        tensor = bases[str(part)]
        for view in views:
            tensor = VIEWS[view](tensor)
        if kind == "parameter":
            tensor = torch.nn.Parameter(tensor, requires_grad=False)
        setattr(model, name, torch.nn.Buffer(tensor) if kind == "buffer" else tensor)

    ep = export(model, (x,))
    loaded = save_and_load(ep)
    for module in (
        loaded.module(),
        unflatten(ep),
        unflatten(loaded),
        copy.deepcopy(ep).module(),
        copy.deepcopy(loaded).module(),
    ):
        torch.testing.assert_close(module(x), model(x), rtol=0, atol=0)
