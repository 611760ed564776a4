# Owner(s): ["oncall: export"]
import io

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class Chunked(torch.nn.Module):
    def forward(self, x):
        return x * 2 if x.shape[0] % 4 == 0 else x * 3


def save_and_load(ep):
    file = io.BytesIO()
    torch.export.save(ep, file)
    file.seek(0)
    return torch.export.load(file)


class TestLoadedProgramKeepsGuards(TestCase):
    def check(self, step):
        ep = export(Chunked(), (torch.ones(8),), dynamic_shapes=({0: Dim.AUTO},))
        module = step(save_and_load(ep)).module()
        with self.assertRaisesRegex(AssertionError, "Guard failed"):
            module(torch.ones(7))
        self.assertEqual(module(torch.ones(12)), Chunked()(torch.ones(12)))
        self.assertEqual(step(ep)._guards_code, ep._guards_code)

    def test_decomposition(self):
        self.check(lambda ep: ep.run_decompositions({}))

    def test_update(self):
        self.check(lambda ep: ep._update(ep.graph_module, ep.graph_signature))


if __name__ == "__main__":
    run_tests()
