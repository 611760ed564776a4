# Owner(s): ["oncall: export"]
"""Guards the behaviour of pytorch/pytorch pull request 135282."""

import torch
from torch.export import export
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


class Gate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.project = torch.nn.Linear(3, 2)
        self.register_buffer("floor", torch.zeros(2))

    def forward(self, x):
        return torch.maximum(self.project(x), self.floor).tanh()


def tags(program, op):
    nodes = (node for node in program.graph.nodes if node.op == op)
    return [node.meta.get("custom") or None for node in nodes]


@instantiate_parametrized_tests
class TestReexportCustomMeta(TestCase):
    @parametrize("strict", [False, True])
    def test_tags_stay_off_parameters_and_buffers(self, strict):
        args = (torch.randn(4, 3),)
        program = export(Gate(), args, strict=strict)
        operators = [n for n in program.graph.nodes if n.op == "call_function"]
        expected = [{"observer": name} for name in ("linear", "maximum", "tanh")]
        for node, tag in zip(operators, expected, strict=True):
            node.meta["custom"] = dict(tag)

        for _ in range(2):
            program = export(program.module(), args, strict=strict)
            self.assertEqual(tags(program, "call_function"), expected)
            self.assertEqual(tags(program, "placeholder"), [None] * 4)


if __name__ == "__main__":
    run_tests()
