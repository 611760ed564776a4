# Owner(s): ["oncall: export"]
import io
import unittest

import torch
from torch import nn
from torch.export import Dim, export
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing._internal.common_utils import run_tests, TestCase


class Encoder(nn.Module):
    def __init__(self, rnn, is_sorted=False, keeps_length=False):
        super().__init__()
        self.rnn, self.is_sorted, self.keeps_length = rnn, is_sorted, keeps_length

    def forward(self, x, lengths):
        out, state = self.rnn(pack_padded_sequence(x, lengths, True, self.is_sorted))
        total = x.size(1) if self.keeps_length else None
        return pad_packed_sequence(out, True, -1.0, total), state


def batch(time, *lengths):
    return torch.randn(len(lengths), time, 3), torch.tensor(lengths)


def exported(model, **options):
    count = Dim("count")
    shapes = {0: count, 1: Dim.DYNAMIC}, {0: count}
    return export(model, batch(5, 5, 3, 2), dynamic_shapes=shapes, **options)


class TestExportPackedSequences(TestCase):
    @torch.no_grad()
    def check(self, ep, model):
        for args in batch(9, 2, 7, 1, 7), batch(4, 1, 1):
            self.assertEqual(ep.module()(*args), model(*args))

    def test_bidirectional_lstm(self):
        model = Encoder(nn.LSTM(3, 4, bidirectional=True))
        torch.export.save(exported(model), file := io.BytesIO())
        ep = torch.export.load(io.BytesIO(file.getvalue()))
        self.check(ep, model)
        self.check(ep.run_decompositions(), model)

    def test_strict_gru_with_total_length(self):
        model = Encoder(nn.GRU(3, 4), keeps_length=True)
        self.check(exported(model, strict=True).run_decompositions(), model)

    def test_bad_lengths_are_refused(self):
        program = exported(Encoder(nn.RNN(3, 4), is_sorted=True)).module()
        with self.assertRaisesRegex(RuntimeError, "must be sorted"):
            program(*batch(5, 2, 4))
        with self.assertRaisesRegex(RuntimeError, "greater than 0"):
            program(*batch(5, 2, 0))

    @unittest.skipUnless(hasattr(torch.jit, "script"), "this torch has no TorchScript")
    def test_script_and_trace_follow_the_batch(self):
        model, args = Encoder(nn.LSTM(3, 4)), batch(4, 2, 4)
        self.assertEqual(torch.jit.script(model)(*args), model(*args))
        traced = torch.jit.trace(model, batch(4, 4, 3, 2), check_trace=False)
        self.assertEqual(traced(*args), model(*args))


if __name__ == "__main__":
    run_tests()
