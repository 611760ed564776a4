# Owner(s): ["oncall: export"]

from helpers import Chunked, save_and_load

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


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
