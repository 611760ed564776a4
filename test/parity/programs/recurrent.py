from harness import (
    Model,
    OTHER,
    program,
    run_exported,
    X,
)

import torch
from torch import nn
from torch._higher_order_ops.scan import scan
from torch.export import Dim, export
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


@program("export", "recurrent_layers_keep_dynamic_length")
def decompose_static_length():
    def forward(self, x):
        steps = torch.stack([x, x.cos()])
        return self.gru(self.lstm(steps)[0])

    model = Model(forward, lstm=nn.LSTM(4, 3), gru=nn.GRU(3, 2, bidirectional=True))
    return run_exported(
        model, lambda ep: ep.run_decompositions(), dynamic_shapes=({0: Dim.DYNAMIC},)
    )


@program("export", "export_packed_sequences")
def compile_around_packed_sequence():
    lstm, graphs = nn.LSTM(1, 2), []

    def function(x):
        packed = pack_padded_sequence(x.sin()[..., None], [4, 2, 1], batch_first=True)
        return pad_packed_sequence(lstm(packed)[0])[0].cos()

    def backend(gm, inputs):
        graphs.append(gm)
        return gm

    def step():
        result = torch.compile(function, backend=backend)(OTHER)
        return [result, len(graphs)], graphs[0]

    return step


def running_product():
    def forward(self, x):
        return scan(lambda carry, row: (carry * row, carry + row), x[0].cos(), x)

    return export(Model(forward), (X,)).module()


@program("export", "scan_runs_without_tracing")
def differentiate_exported_scan():
    module, x = running_product(), OTHER.clone().requires_grad_()
    return lambda: (torch.autograd.grad(module(x)[1].sum(), x), module)


@program("export", "exported_scan_compiles")
def export_static_scan_again():
    module = running_product()

    def step():
        ep = export(module, (X,), strict=True)
        return ep.module()(OTHER), ep.graph_module

    return step
