# Owner(s): ["oncall: export"]
import io

from helpers import Chunked

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class Nested(torch.nn.Module):
    def forward(self, scale, *, batch):
        return Chunked().forward(batch["ids"][1]) * scale


def without_inputs(ep):
    ep.example_inputs = None
    file = io.BytesIO()
    torch.export.save(ep, file)
    file.seek(0)
    return torch.export.load(file)


class TestGuardsWithoutExampleInputs(TestCase):
    def test_guard_is_checked(self):
        ep = export(Chunked(), (torch.ones(8),), dynamic_shapes=({0: Dim.AUTO},))
        loaded = without_inputs(ep)
        with self.assertRaisesRegex(AssertionError, "Guard failed: x.size"):
            loaded.module()(torch.ones(7))
        self.assertEqual(loaded.module()(torch.ones(12)), torch.full((12,), 2.0))
        self.assertIsNone(loaded.example_inputs)
        unchecked = loaded.module(check_guards=False)
        self.assertEqual(unchecked(torch.ones(7)), torch.full((7,), 2.0))

    def test_nested_keyword_argument(self):
        def batch(length):
            return {"ids": [torch.ones(3), torch.ones(length)]}

        shapes = {"scale": None, "batch": {"ids": [None, {0: Dim.AUTO}]}}
        for strict in (False, True):
            ep = export(
                Nested(),
                (2,),
                {"batch": batch(8)},
                dynamic_shapes=shapes,
                strict=strict,
            )
            module = without_inputs(ep).module()
            self.assertEqual(module(2, batch=batch(4)), Nested()(2, batch=batch(4)))
            with self.assertRaisesRegex(AssertionError, r"batch\['ids'\]\[1\]"):
                module(2, batch=batch(7))

    def test_program_without_guards_keeps_its_graph(self):
        module = without_inputs(export(Chunked(), (torch.ones(8),))).module()
        self.assertEqual(
            module.graph.find_nodes(op="call_module", target="_guards_fn"), []
        )


if __name__ == "__main__":
    run_tests()
