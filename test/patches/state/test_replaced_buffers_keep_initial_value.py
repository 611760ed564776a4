# Owner(s): ["oncall: export"]
import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        for name in ("assigned", "copied", "cache", "unread", "constant"):
            self.register_buffer(name, torch.full((2,), 3.0))

    def forward(self, x):
        self.assigned = self.assigned + x
        with torch.no_grad():
            self.copied.copy_(self.copied * x)
        self.cache[:1] = x[:1]
        self.unread.copy_(x * 2)
        return self.assigned + self.copied + self.cache + self.constant


def initialized(ep):
    return {
        ep.graph_signature.inputs_to_buffers[node.name]
        for node in ep.graph.find_nodes(op="placeholder")
        if node.meta.get("et_init_buffer")
    }


class TestReplacedBuffersKeepInitialValue(TestCase):
    def test_only_buffers_that_are_read_and_replaced(self):
        for strict in (False, True):
            ep = export(Model(), (torch.ones(2),), strict=strict)
            self.assertEqual(
                initialized(ep.run_decompositions({})), {"assigned", "copied"}
            )

    def test_second_decomposition_changes_nothing(self):
        ep = export(Model(), (torch.ones(2),)).run_decompositions({})
        self.assertEqual(initialized(ep.run_decompositions()), {"assigned", "copied"})


if __name__ == "__main__":
    run_tests()
