"""Small models taken through other libraries. Each case asserts eager's results.

A case may return the size of what it made, in nodes or bytes.
"""

import functools
import io

import torch
from torch import nn
from torch.export import Dim, export
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves


X = torch.linspace(-1, 2, 24).view(3, 2, 4)


class Convolutions(nn.Sequential):
    def __init__(self):
        layers = nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.ReLU(), nn.Flatten()
        super().__init__(*layers, nn.Linear(8, 3))

    def forward(self, x):
        return super().forward(x)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(4, 3), nn.GRU(3, 2)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])[0]


class Literals(nn.Module):
    def forward(self, x):
        scale = torch.tensor([1.0, 2.0, 3.0, 4.0])
        scale[0] = 0.5
        return x[:, :, [0, 3, 1, 2]] * scale + torch.tensor(x.shape[1])


class Branches(nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


class AssignsData(nn.Module):
    def forward(self, x):
        hidden = (x * 2).transpose(1, 2)
        hidden.data = hidden.contiguous()
        return hidden + 1


class Average(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.full((4,), 3.0))

    def forward(self, x):
        self.mean = self.mean * 0.5 + x.mean((0, 1))
        return x - self.mean


class AverageInData(Average):
    def forward(self, x):
        centered = x - self.mean
        self.mean.data = self.mean * 0.5 + x.mean((0, 1))
        return centered


class AssignsBuffer(nn.Module):
    def __init__(self, inner=Average):
        super().__init__()
        self.inner = inner()

    def forward(self, x):
        return self.inner(x) * 2


class AssignsBufferData(AssignsBuffer):
    def __init__(self):
        super().__init__(AverageInData)


class FillsCache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(4096, 2, 4))

    def forward(self, x):
        self.cache[:3] = x
        return self.cache[:3] * 2


MODELS = Convolutions, Recurrent, Literals, Branches, AssignsData, AssignsBuffer


def check(got, model, *args, tolerance=1e-4):
    with torch.no_grad():
        want = tree_leaves(model(*args))
    got = [torch.as_tensor(value) for value in tree_leaves(got)]
    assert_close(got[: len(want)], want, atol=tolerance, rtol=tolerance)


def twins(make):
    """Two equal models, as a call may change one's state."""
    models = make().eval(), make().eval()
    models[1].load_state_dict(models[0].state_dict())
    return models


def onnx(make, dynamic=False):
    model, eager = twins(make)
    shapes = ({0: Dim.AUTO},) if dynamic else None
    program = torch.onnx.export(model, (X,), dynamic_shapes=shapes, verbose=False)
    check(program(X), eager, X)


def pt2e(make):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    model, eager = twins(make)
    config = xnnpack.get_symmetric_quantization_config()
    quantizer = xnnpack.XNNPACKQuantizer().set_global(config)
    prepared = prepare_pt2e(export(model, (X,)).module(), quantizer)
    prepared(X)
    ep = export(convert_pt2e(prepared), (X,))
    assert any("quantize_per_tensor" in str(node.target) for node in ep.graph.nodes)
    check(ep.module()(X), eager, X, tolerance=0.05)
    return len(ep.graph.nodes)


def run_on_executorch(ep, eager, calls):
    from executorch.exir import to_edge
    from executorch.runtime import Runtime

    file = to_edge(ep).to_executorch().buffer
    program = Runtime.get().load_program(file)
    method = program.load_method("forward")
    for _ in range(calls):
        check(method.execute([X])[-1:], eager, X)
    return file


def executorch(make, calls=1, **options):
    model, eager = twins(make)
    run_on_executorch(export(model, (X,), **options), eager, calls)


def executorch_from_file(make):
    model, eager = twins(make)
    torch.export.save(export(model, (X,)), file := io.BytesIO())
    run_on_executorch(torch.export.load(io.BytesIO(file.getvalue())), eager, 1)


def executorch_file_size(make):
    model, eager = twins(make)
    return len(run_on_executorch(export(model, (X,)), eager, 1))


def transformers_exporter(backend, architecture, dynamic):
    import transformers
    from transformers import exporters

    config = transformers.AutoConfig.for_model(
        architecture,
        vocab_size=50,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        use_cache=False,
    )
    model = transformers.AutoModel.from_config(config).eval()
    tokens = torch.randint(50, (2, 5))
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    with torch.no_grad():
        want = model(**inputs).last_hidden_state
    exporter = getattr(exporters, f"{backend}Exporter")()
    exported = exporter.export(model, inputs, exporter.config_class(dynamic=dynamic))
    assert_close(tree_leaves(exported(**inputs))[0], want, atol=1e-4, rtol=1e-4)


def _cases():
    for backend in ("Dynamo", "Onnx", "Executorch"):
        yield transformers_exporter, (backend, "bert", False), {}
        yield transformers_exporter, (backend, "llama", True), {}
    for make in MODELS:
        yield onnx, (make,), {}
        yield executorch, (make,), {}
    for make in (Convolutions, Recurrent):
        yield onnx, (make,), {"dynamic": True}
    yield executorch, (Convolutions,), {"dynamic_shapes": ({0: Dim.AUTO(max=8)},)}
    yield pt2e, (Convolutions,), {}
    yield executorch, (AssignsBuffer,), {"strict": True}
    yield executorch, (AssignsBufferData,), {}
    yield executorch_from_file, (AssignsBuffer,), {}
    yield executorch_file_size, (FillsCache,), {}


def _name(function, args, options):
    words = (getattr(word, "__name__", word) for word in (function, *args, *options))
    return "-".join(map(str, words))


CASES = {_name(f, a, k): functools.partial(f, *a, **k) for f, a, k in _cases()}
# These hold only with the series.
GAINS = {"executorch-AssignsBuffer-again": lambda: executorch(AssignsBuffer, calls=3)}
