"""Recurrent layers and packed sequences that are right on stock torch."""

from parity_programs import Function, OTHER, program, run_exported

import torch
from torch import nn
from torch.export import Dim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


@program("export", "recurrent_layers_keep_dynamic_length")
def decompose_static_length():
    def forward(self, x):
        steps = torch.stack([x, x.cos()])
        return self.gru(self.lstm(steps)[0])

    model = Function(forward, lstm=nn.LSTM(4, 3), gru=nn.GRU(3, 2, bidirectional=True))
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
