"""``torch_patches.check`` finds faults that the example hides.

The models here are wrong on any torch, with or without the series: each keeps state
that no program can, or acts otherwise on purpose while it is exported.
"""

import functools
import itertools
import json
import os
import random
import signal as signals
import threading

import pytest

import torch
import torch_patches
from torch import nn
from torch.compiler import is_exporting
from torch.export import Dim
from torch_patches.checker.report import Report
from torch_patches.errors import UsageError


class Model(nn.Module):
    def __init__(self, body, **attributes):
        super().__init__()
        self.body = body
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x, y=None):
        return self.body(self, x) if y is None else self.body(self, x, y)


def check(model, *args, steps=(), **options):
    return torch_patches.check(model, args, steps=steps, **options)


def fault(report):
    assert not report and report.cells["module"].verdict == "WRONG", report
    return report.cells["module"].detail


def signal(*shape):
    return torch.arange(1.0, torch.Size(shape).numel() + 1).sin().view(shape)


def test_a_right_model_passes_every_step_and_the_report_survives_json():
    report = torch_patches.check(nn.Linear(3, 2), (signal(4, 3),))
    assert report and not report.wrong
    assert list(report.cells) == ["export", "module", "decompose", "save_load", "unflatten"]  # fmt: skip
    assert report.cells["unflatten"].compared == 11
    assert Report.from_dict(json.loads(json.dumps(report.to_dict()))) == report
    assert "  save_load  right\n" in str(report)


def test_other_values():
    model = Model(lambda self, x: x.clamp(max=1) if is_exporting() else x + 0)
    detail = fault(check(model, signal(8)))
    assert detail.startswith("on other values") and "has 1 at [" in detail
    assert "off by" in detail


@pytest.mark.parametrize("size", [3, 40])
def test_both_ends_of_a_range(size):
    def body(self, x):
        return x + (torch.full((), x.shape[0]) == size) * is_exporting()

    shapes = ({0: Dim("n", min=3, max=40)},)
    report = check(Model(body), signal(6), dynamic_shapes=shapes)
    assert fault(report).startswith(f"on x.shape[0]={size}:")


@pytest.mark.parametrize(
    ("length", "size", "wrong_from"),
    [(16000, Dim.DYNAMIC, 60000), (16000, Dim("n", min=400, max=480000), 480000)],
)
def test_sizes_above_a_large_example(length, size, wrong_from):
    body = lambda self, x: (
        x[:1] + is_exporting() * (torch.full((), x.shape[0]) >= wrong_from)
    )
    report = check(Model(body), signal(length), dynamic_shapes=({0: size},))
    assert fault(report) and report.sizes["x.shape[0]"][-1] >= wrong_from
    assert "Sizes tried: x.shape[0] from " in str(report)


def test_size_zero():
    model = Model(lambda self, x: x.sum() if x.shape[0] != 0 else torch.ones(()))
    report = check(model, signal(4), dynamic_shapes=({0: Dim("n")},))
    assert fault(report).startswith("on x.shape[0]=0:")
    assert check(model, signal(4), dynamic_shapes=({0: Dim("n", min=1)},))


@pytest.mark.parametrize(
    ("condition", "turned_down"),
    [
        (lambda x: x.shape[0] % 4 == 0, "x.shape[0]=9"),
        (lambda x: x.shape[0] < 20, "x.shape[0]=20"),
        (lambda x: x.shape[0] > 5, "x.shape[0]=5"),
        (lambda x: x.shape[0] == 8, "x.shape[0]=9"),
        (lambda x: x.shape[0] == x.shape[1], "x.shape[0]=9"),
    ],
)
def test_a_guard_that_turns_down_a_declared_size_is_narrow(condition, turned_down):
    def body(self, x):
        return x * 2 if condition(x) else x * 3

    shapes = ({0: Dim.AUTO, 1: Dim.AUTO},)
    report = check(Model(body), signal(8, 8), dynamic_shapes=shapes, max_inputs=6)
    cell = report.cells["module"]
    assert not report and cell.verdict == "narrow" and turned_down in cell.declined
    assert cell.notes[0].endswith("return x * 2 if condition(x) else x * 3")


def test_a_one_that_export_fixed_is_narrow_if_the_model_takes_more():
    shapes = ({0: Dim.AUTO, 1: Dim.AUTO},)
    report = check(nn.Linear(1, 3), signal(1, 1), dynamic_shapes=shapes)
    cell = report.cells["module"]
    assert cell.verdict == "narrow" and [*cell.declined] == ["input.shape[0]=3"]
    assert "Give a larger example" in cell.notes[0]
    assert check(nn.Linear(1, 3), signal(4, 1), dynamic_shapes=shapes)


def test_a_range_that_the_user_narrowed_is_not_narrow():
    model = Model(lambda self, x, y: x + y if x.shape[0] < 20 else x)
    for size in Dim.DYNAMIC(max=19), Dim("n", max=19):
        shapes = {0: size}, {0: Dim.AUTO}
        assert check(model, signal(8), signal(8), dynamic_shapes=shapes)


@pytest.mark.parametrize("size", [Dim("n", min=1, max=15), None])
def test_decoding_follows_the_prefill(size):
    def body(self, x, at):
        at = at - at[0] if is_exporting() else at
        return self.cache.index_copy_(0, at, x).cumsum(0)

    model = Model(body, cache=nn.Buffer(torch.zeros(16)))
    model.forward = lambda x, input_pos: body(model, x, input_pos)
    report = check(model, signal(4), torch.arange(4), dynamic_shapes=({0: size},) * 2)
    assert fault(report).startswith("on call 2 of decoding after the example")


def test_decoding_is_tried_with_the_last_token_of_a_table():
    body = lambda self, x, at: self.table[x] + at - at[0] * is_exporting()
    shapes = ({0: Dim("n", min=1)},) * 2
    ids = torch.tensor([4, 0, 2])
    model = Model(body, table=signal(5))
    model.forward = lambda ids, positions: body(model, ids, positions)
    report = check(model, ids, torch.arange(3), dynamic_shapes=shapes, max_inputs=1)
    assert "decoding after the example" in fault(report)


def test_positions_and_a_mask_follow_a_cache_that_is_an_argument():
    class Step(nn.Module):
        def forward(self, ids, mask, positions, cache):
            if not is_exporting():
                assert mask.shape[1] == cache.shape[2] + ids.shape[1]
                assert positions[0] == cache.shape[2]
            return ids + positions + cache.sum() + mask.sum()

    size = Dim.DYNAMIC
    args = torch.ones(1, 2), torch.ones(1, 7), torch.arange(5, 7), signal(1, 1, 5)
    shapes = {1: size}, {1: size}, {0: size}, {2: size}
    report = check(Step(), *args, dynamic_shapes=shapes, max_size=9, max_inputs=12)
    assert report and report.sizes["cache.shape[2]"] == [1, 5, 6, 9]


@pytest.mark.parametrize(
    "is_rare",
    [
        lambda x: x.max() > 500,
        lambda x: (x < 0).all(),
        lambda x: x.abs().max().item() < 1e-3,
    ],
)
def test_the_other_side_of_a_branch_on_data(is_rare):
    model = Model(lambda self, x: x + 1 if not is_exporting() and is_rare(x) else x + 0)
    assert "values" in fault(check(model, signal(40)))


def test_a_threshold_that_only_the_program_has():
    model = Model(lambda self, x: x.clamp(max=500) if is_exporting() else x + 0)
    assert fault(check(model, signal(8))).startswith("on huge values")


def test_a_branch_that_went_one_way_is_reported():
    model = Model(lambda self, x: x + 1 if not is_exporting() and x[0] == 7 else x + 0)
    report = check(model, signal(4))
    assert report and f"other side of the branch at {__file__}:" in str(report)


def test_sizes_and_inputs_are_capped():
    options = {"dynamic_shapes": ({0: Dim.AUTO},), "max_size": 20}
    report = check(nn.ReLU(), signal(6), **options)
    assert "input.shape[0]=20" in report.inputs
    report = check(nn.ReLU(), signal(6), max_inputs=0, **options)
    assert report.inputs == ["the example", "4 in a row"]


def test_a_size_is_lowered_if_the_graph_would_grow_too_large():
    body = lambda self, x: (x[:, None, None] * x[:, None] * x).sum() + self.table[0]
    model = Model(body, table=nn.Buffer(torch.ones(1).expand(2**25), persistent=False))
    report = check(model, signal(4), dynamic_shapes=({0: Dim.AUTO},))
    assert report and "x.shape[0]=128" in report.inputs


def test_a_python_counter_is_named_as_the_cause():
    def body(self, x):
        self.step += 1
        return x * self.step

    report = check(Model(body, step=0), signal(3))
    assert fault(report).startswith("on call 2 of 4 in a row")
    assert "forward changes self.step" in report.causes[0]


def test_python_randomness_is_named_as_the_cause():
    report = check(Model(lambda self, x: x * random.random()), signal(3))
    assert fault(report) and "random numbers" in report.causes[0]


def test_state_that_cannot_be_reset_excuses_nothing():
    model = Model(lambda self, x: x * next(self.ticks), ticks=itertools.count(1))
    report = check(model, signal(3))
    assert fault(report) and "two results" in report.causes[0]


def test_a_buffer_that_no_output_shows():
    def body(self, x):
        self.total.add_(x * (not is_exporting()))
        return x + 1

    model = Model(body, total=nn.Buffer(torch.zeros(3)))
    assert "afterwards, self.total" in fault(check(model, signal(3)))


def test_a_weight_that_the_program_does_not_follow():
    layer = nn.Linear(2, 2)
    stale = layer.weight.detach().clone()
    body = lambda self, x: x @ (self.stale if is_exporting() else self.layer.weight)
    report = check(Model(body, layer=layer, stale=stale), signal(2))
    assert "other weights" in fault(report)


@pytest.mark.parametrize(
    ("exported", "eager", "expected"),
    [
        (lambda x: x + 1, lambda x: x.add_(1) + 0, "afterwards, args[0]"),
        (lambda x: x.view(-1), lambda x: x + 0, "shares memory with an input"),
        (lambda x: x.double(), lambda x: x + 0, "has dtype torch.float64"),
        (lambda x: x[1:] + 0, lambda x: x + 0, "has shape [5], eager gives [6]"),
        (lambda x: {"a": -x}, lambda x: {"a": -x, "b": -x}, "output['b'] is missing"),
        (
            lambda x: (-x, x + 1),
            lambda x: [-x, x + 1],
            "is a tuple, eager gives a list",
        ),
        (lambda x: x.half().float(), lambda x: x + 0, "off by"),
        (lambda x: x + x.bfloat16().float() / 1e3, lambda x: x + x / 1e3, "off by"),
        (lambda x: x.log(), lambda x: x.abs().log(), "has nan"),
        (lambda x: x * 1.001, lambda x: x * 1, "off by"),
        (lambda x: x.bfloat16() * 1.2, lambda x: x.bfloat16(), "off by"),
        (lambda x: x.argmin(), lambda x: x.argmax(), "is 4, eager gives 1"),
        (
            lambda x: torch.where(x < 0.5, -1e9, x + 0.01),
            lambda x: torch.where(x < 0.5, -1e9, x),
            "off by 0.01",
        ),
    ],
)
def test_kinds_of_difference(exported, eager, expected):
    model = Model(lambda self, x: exported(x) if is_exporting() else eager(x))
    assert expected in fault(check(model, signal(6)))


def test_a_later_step_is_judged_by_itself(monkeypatch):
    other = torch.export.export(nn.Tanh(), (signal(3),))
    monkeypatch.setattr(torch.export, "load", lambda path: other)
    monkeypatch.setattr(torch.export, "unflatten", lambda program: 1 / 0)
    report = check(nn.ReLU(), signal(3), steps=["save_load", "unflatten"])
    assert report.wrong == ["save_load"] and "later step" in report.causes[0]
    assert report.cells["unflatten"].verdict == "refused"
    assert report.cells["unflatten"].detail == "ZeroDivisionError: division by zero"


def test_a_package_is_loaded_afresh_and_gets_sizes_that_guards_reject(monkeypatch):
    def body(self, x):
        self.calls.add_(1)
        return x * self.calls if x.shape[0] % 2 else x

    def load(path):
        model = Model(body, calls=nn.Buffer(torch.zeros(1)))
        return lambda x: model(x) if x.shape[0] % 2 else x + 1

    monkeypatch.setattr("torch._inductor.aoti_compile_and_package", lambda *a, **k: "")
    monkeypatch.setattr("torch._inductor.aoti_load_package", load)
    model = Model(body, calls=nn.Buffer(torch.zeros(1)))
    monkeypatch.setenv("AOTI_RUNTIME_CHECK_INPUTS", "0")
    assert check(model, signal(5), aoti=True, max_inputs=0)
    report = check(model, signal(5), aoti=True, dynamic_shapes=({0: Dim.AUTO},))
    assert report.wrong == ["aoti"] and "guards" in report.causes[0]


def test_a_package_that_crashes_is_refused(monkeypatch):
    crash = lambda x: os.kill(os.getpid(), signals.SIGTERM)
    monkeypatch.setattr("torch._inductor.aoti_compile_and_package", lambda *a, **k: "")
    monkeypatch.setattr("torch._inductor.aoti_load_package", lambda path: crash)
    cell = check(nn.ReLU(), signal(2), aoti=True, max_inputs=0).cells["aoti"]
    assert cell.verdict == "refused" and "ended the process (Terminated)" in cell.detail


@pytest.mark.parametrize("crashes", [True, False])
def test_a_package_may_turn_down_an_undeclared_size_but_not_crash(crashes, monkeypatch):
    def package(x):
        if crashes and not len(x):
            os.kill(os.getpid(), signals.SIGTERM)
        assert len(x)
        return x.relu()

    monkeypatch.setattr("torch._inductor.aoti_compile_and_package", lambda *a, **k: "")
    monkeypatch.setattr("torch._inductor.aoti_load_package", lambda path: package)
    report = check(nn.ReLU(), signal(3), aoti=True, dynamic_shapes=({0: Dim.DYNAMIC},))
    assert "input.shape[0]=0" in report.inputs
    assert report.cells["aoti"].verdict == ("refused" if crashes else "right")


def test_a_refused_export_fails_the_report():
    report = check(Model(lambda self, x: x if x.sum() > 0 else -x), signal(3))
    assert not report and not report.wrong
    assert [cell.verdict for cell in report.cells.values()] == ["refused", "skipped"]
    assert "\n" not in report.cells["export"].detail


def test_given_inputs():
    model = Model(lambda self, x: x + (x == 77) * is_exporting())
    assert check(model, signal(2))
    report = check(model, signal(2), inputs=[("text",), (torch.full((2,), 77.0),)])
    assert fault(report).startswith("on inputs[1]:")
    assert "inputs[0] was dropped" in str(report)
    report = check(model, signal(2), inputs=[(signal(5),)])
    assert report.cells["module"].verdict == "refused"


def test_the_model_its_arguments_and_the_generators_are_left_as_they_were():
    def body(self, x):
        self.history.append(1)
        self.calls.add_(1)
        self.latest = len(self.history)
        return self.norm(x.mul_(2)) + torch.rand(3) + random.random()

    attributes = {"history": [], "calls": torch.zeros(1), "lock": threading.Lock()}
    model, x = Model(body, norm=nn.BatchNorm1d(3), **attributes), signal(4, 3)
    state = {name: value.clone() for name, value in model.state_dict().items()}
    address = model.norm.weight.data_ptr()
    generators = torch.get_rng_state().tolist(), random.getstate()
    assert check(model, x).cells["module"].verdict == "WRONG"
    assert model.history == [] and model.calls == 0 and not hasattr(model, "latest")
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert model.norm.weight.data_ptr() == address and torch.equal(x, signal(4, 3))
    assert (torch.get_rng_state().tolist(), random.getstate()) == generators


def test_what_a_hook_collects_and_numpy_generators_are_put_back():
    numpy = pytest.importorskip("numpy")
    new, old = numpy.random.default_rng, numpy.random.RandomState
    body = lambda self, x: x * self.new.random() * self.old.random()
    model, seen = Model(body, new=new(0), old=old(0)), []
    hook = functools.partial(lambda seen, *call: seen.append(1), seen)
    model.register_forward_hook(hook)
    assert fault(check(model, signal(3), max_inputs=0)).startswith("on call 2")
    assert seen == []
    assert model.new.random() == new(0).random()
    assert model.old.random() == old(0).random()


@pytest.mark.parametrize(
    ("model", "args", "options", "message"),
    [
        (torch.relu, (signal(2),), {}, "must be an nn.Module"),
        (nn.ReLU(), signal(2), {}, "must be a tuple"),
        (nn.Linear(3, 3), (signal(2),), {}, "eager model fails on the example"),
        (nn.LazyLinear(3), (signal(2),), {}, "Call it once"),
        (nn.ReLU(), (torch.empty(2, device="meta"),), {}, "no values"),
        (nn.ReLU(), (signal(2),), {"steps": ["unflaten"]}, "Did you mean 'unflatten'"),
        (nn.ReLU(), (signal(2),), {"inputs": [signal(2)]}, "not a Tensor"),
        (nn.ReLU(), (signal(2),), {"max_size": 0}, "largest size"),
    ],
)
def test_bad_arguments(model, args, options, message):
    with pytest.raises(UsageError, match=message):
        torch_patches.check(model, args, **options)


def test_nothing_to_compare_with_is_an_error():
    with pytest.raises(UsageError, match="returns only NaN"):
        check(Model(lambda self, x: x * torch.nan), signal(3))


def test_a_shape_that_rounding_moves_does_not_excuse_every_error():
    model = Model(lambda self, x: x[x >= 0.3] * (1 + is_exporting()))
    assert check(model, torch.tensor([0.3, 0.7, 0.1]), max_inputs=0).wrong


def test_a_tolerance_that_excuses_a_cast_to_half_says_so():
    model = Model(lambda self, x: x + (x.half() if is_exporting() else x).float() / 999)
    report = check(model, signal(64), rtol=1e-4)
    assert report.cells["module"].verdict == "waived", report
