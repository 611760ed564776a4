# Owner(s): ["oncall: export"]

from helpers import save_and_load

import torch
from torch import nn
from torch.export import Dim, export
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_utils import run_tests, TestCase


TIME, BATCH = Dim("time", max=200), Dim("batch", max=16)


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, batch_first=True)
        self.gru = nn.GRU(4, 2, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])


def scans(graph):
    return len(graph.find_nodes(op="call_function", target=torch.ops.higher_order.scan))


class TestRecurrentLayersKeepDynamicLength(TestCase):
    @torch.no_grad()
    def check(self, program, model, *args):
        self.assertEqual(program(*args), model(*args))

    def test_stacked_lstm_with_initial_state(self):
        def inputs(time, batch):
            state = torch.randn(2, batch, 2), torch.randn(2, batch, 4)
            return torch.randn(time, batch, 3), state

        model = nn.LSTM(3, 4, num_layers=2, proj_size=2)
        # Views of one buffer, as with cuDNN
        flat = nn.utils.parameters_to_vector(model.parameters()).detach()
        nn.utils.vector_to_parameters(flat, model.parameters())
        shapes = {0: TIME, 1: BATCH}, ({1: BATCH}, {1: BATCH})
        ep = export(model, inputs(5, 2), dynamic_shapes=shapes)
        self.check(ep.module(), model, *inputs(9, 3))
        decomposed = ep.run_decompositions()
        self.assertEqual(scans(decomposed.graph), 2)
        self.check(decomposed.module(), model, *inputs(9, 3))

    def test_strict_bidirectional_rnn(self):
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.rnn = nn.RNN(3, 4, bias=False, bidirectional=True)

            def forward(self, x):
                return self.rnn(x)

        model, x = Model(), torch.randn(5, 3)
        ep = export(model, (x,), dynamic_shapes=({0: TIME},), strict=True)
        loaded = save_and_load(ep.run_decompositions())
        self.check(loaded.module(), model, torch.randn(8, 3))

    def test_static_length_is_unrolled(self):
        x = torch.randn(2, 2, 3)
        ep = export(nn.GRU(3, 4), (x,), dynamic_shapes=({1: BATCH},))
        self.assertEqual(scans(ep.run_decompositions().graph), 0)

    def test_make_fx_unrolls(self):
        def run(x, hidden, weights):
            return torch.rnn_tanh(x, hidden, weights, False, 1, 0, False, False, False)

        args = torch.randn(2, 1, 3), torch.randn(1, 1, 3), [torch.eye(3), torch.eye(3)]
        self.assertEqual(scans(make_fx(run, tracing_mode="symbolic")(*args).graph), 0)

    def test_gradient_in_forward_is_refused(self):
        class Saliency(Stack):
            def forward(self, x):
                return torch.autograd.grad(self.lstm(x)[0].sum(), x)

        x = torch.randn(2, 5, 3, requires_grad=True)
        with self.assertRaisesRegex(RuntimeError, "gradient of a recurrent layer"):
            export(Saliency(), (x,), dynamic_shapes=({1: TIME},))

    def test_one_package_serves_all_lengths(self):
        model = Stack().eval()
        shapes = ({0: BATCH, 1: TIME},)
        ep = export(model, (torch.randn(2, 5, 3),), dynamic_shapes=shapes)
        package = torch._inductor.aoti_compile_and_package(ep)
        compiled = torch._inductor.aoti_load_package(package)
        for batch, time in (3, 2), (1, 17), (2, 200):
            self.check(compiled, model, torch.randn(batch, time, 3))


if __name__ == "__main__":
    run_tests()
