# Owner(s): ["oncall: export"]
"""What a decomposed layer of dynamic length takes from the patches about scan."""

import torch
from torch import nn
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


SHAPES = ({0: Dim.AUTO, 1: Dim.AUTO},)


def with_gradients(function, module, x):
    output = function(x)[0]
    parameters = [p for _, p in sorted(module.named_parameters())]
    return output, torch.autograd.grad(output.sin().sum(), [x, *parameters])


class TestDecomposedRecurrentLayers(TestCase):
    def check(self, model):
        example, x = torch.randn(4, 2, 3), torch.randn(3, 5, 3, requires_grad=True)
        ep = export(model, (example,), dynamic_shapes=SHAPES)
        module = ep.run_decompositions().module()
        expected = with_gradients(model, model, x)
        self.assertEqual(with_gradients(module, module, x), expected)

        self.addCleanup(torch._dynamo.reset)
        compiled = torch.compile(module, backend="aot_eager", fullgraph=True)
        self.assertEqual(with_gradients(compiled, module, x), expected)

        again = export(module, (example,), dynamic_shapes=SHAPES, strict=True)
        self.assertEqual(again.module()(x), model(x))

    def test_lstm(self):
        self.check(nn.LSTM(3, 4))

    def test_gru(self):
        self.check(nn.GRU(3, 4, batch_first=True))

    def test_rnn(self):
        self.check(nn.RNN(3, 4, bidirectional=True))


if __name__ == "__main__":
    run_tests()
