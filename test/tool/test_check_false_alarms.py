"""``torch_patches.check`` passes right programs, on inputs that are valid."""

import warnings

import pytest
from test_check import check, Model, signal

import torch
from torch import nn
from torch.compiler import is_exporting
from torch.export import Dim
from torch_patches.checker.values import resized, varied


def draws(name, example):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        values = [varied(name, example, draw) for draw in range(6)]
    assert all((x.shape, x.dtype) == (example.shape, example.dtype) for x in values)
    assert any(not torch.equal(x, example) for x in values)
    return torch.stack(values)


def test_ids_and_indices_stay_in_range():
    ids = draws("input_ids", torch.tensor([[5, 90, 5, 17]]))
    assert ids.min() >= 5 and ids.max() <= 90
    for indices in draws("rows", torch.tensor([3, 0, 2])):
        assert len(indices.unique()) == 3 and indices.max() <= 3


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float32])
def test_a_mask_gets_padding_and_keeps_a_token(dtype):
    masks = draws("attention_mask", torch.ones(2, 6, dtype=dtype)).long()
    assert masks.unique().tolist() == [0, 1]
    assert masks[..., 0].all() and (masks.diff() <= 0).all()


def test_positions_and_causal_masks_keep_their_form():
    positions = varied("position_ids", resized(torch.arange(2, 5)[None], (2, 5)), 0)
    assert positions.tolist() == [[2, 3, 4, 5, 6]] * 2
    causal = nn.Transformer.generate_square_subsequent_mask
    assert torch.equal(varied("mask", resized(causal(3), (7, 7)), 0), causal(7))


def test_floats_stay_in_their_domain():
    assert (draws("x", signal(9) + 2) > 0).all()
    chances = draws("p", signal(2, 4).softmax(-1))
    assert (chances > 0).all()
    torch.testing.assert_close(chances.sum(-1), torch.ones(6, 2))


def test_an_input_that_eager_rejects_is_dropped():
    model = Model(lambda self, x: x + self.table[: x.shape[0]], table=signal(8))
    report = check(model, signal(3), dynamic_shapes=({0: Dim.AUTO},))
    assert report and "x.shape[0]=8" in report.inputs

    def body(self, x):
        assert is_exporting() or x.shape[0] < 9
        return x + 1

    report = check(Model(body), signal(3), dynamic_shapes=({0: Dim("n", max=50)},))
    assert report and list(report.dropped) == ["x.shape[0]=50"]


def test_derived_sizes_and_dynamic_ints():
    n = Dim("n", min=2, max=9)
    model = Model(lambda self, x, y: x[::2] + y[1:])
    report = check(model, signal(8), signal(5), dynamic_shapes=({0: 2 * n}, {0: n + 1}))
    assert report and "x.shape[0]=18, y.shape[0]=10" in report.inputs
    model = Model(lambda self, x, y: (x * y, y + 1, None))
    report = check(model, signal(2), 3, dynamic_shapes=(None, Dim.DYNAMIC))
    assert report and "y=4" in report.inputs


@pytest.mark.parametrize(
    "body",
    [
        lambda self, x: x.mul_(2),
        lambda self, x: (x.log(), 1 / x.relu(), x / x.relu() * 0),
        lambda self, x: (x.relu().topk(6), x.round().sort()),
        lambda self, x: nn.functional.dropout(x, 0.5) + torch.randn(8),
        lambda self, x: nn.functional.layer_norm(x.half(), (8,)).softmax(-1),
        lambda self, x: x[x > 0],
    ],
)
def test_awkward_but_right(body):
    report = check(Model(body), signal(4, 8), steps=["decompose"])
    assert report, report


def test_rounding_may_break_a_tie():
    def body(self, x):
        scores = torch.stack([x * 0.3, x * 0.1 * 3 if is_exporting() else x * 3 * 0.1])
        return scores.argmax(0), scores[0] - scores[1]

    model, x = Model(body), signal(200)
    program = torch.export.export(model, (x,)).module()
    assert not torch.equal(program(x)[0], model(x)[0])
    assert check(model, x)


@pytest.mark.filterwarnings("error")
def test_a_warning_is_no_refusal():
    def body(self, x):
        warnings.warn("old", stacklevel=1)
        return x + 1

    assert check(Model(body), signal(2))


def test_under_autocast():
    with torch.autocast("cpu"):
        assert check(nn.Linear(3, 3), signal(2, 3), steps=["decompose"])


def test_the_fast_path_of_a_transformer_encoder():
    layer = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
    padding = torch.tensor([[False, False, True], [False, False, False]])
    with torch.no_grad():
        model = nn.TransformerEncoder(layer, 1).eval()
        assert check(model, signal(2, 3, 4), None, padding)


def test_a_transformers_model():
    transformers = pytest.importorskip("transformers")
    config = transformers.BertConfig(
        vocab_size=50,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
    )
    ids, sizes = torch.arange(3, 13).view(2, 5), {0: Dim.AUTO, 1: Dim.AUTO}
    model, mask = transformers.BertModel(config).eval(), torch.ones_like(ids)
    report = check(model, ids, mask, dynamic_shapes=(sizes, sizes), max_size=16)
    assert report and report.cells["module"].compared > 12, report


@pytest.mark.parametrize("dtype", [torch.uint16, torch.float8_e4m3fn])
def test_an_input_whose_type_has_no_arithmetic(dtype):
    example = (signal(4, 3).abs() * 9).to(dtype)
    model = Model(lambda self, x: x.float())
    report = check(model, example, dynamic_shapes=({0: Dim("n", max=9)},))
    assert report and not report.dropped, report


@pytest.mark.parametrize("batch", [2, 3])
def test_a_broadcast_one_under_auto_is_not_narrow(batch):
    model, shapes = Model(lambda self, x, y: x + y), ({0: Dim.AUTO}, {0: Dim.AUTO})
    assert check(model, signal(batch, 5), signal(1, 5), dynamic_shapes=shapes)
