# Owner(s): ["oncall: export"]
"""Guards the behaviour of pytorch/pytorch pull request 111140."""

import torch
from torch._export.pass_base import _ExportPassBaseDeprecatedDoNotUse as IdentityPass
from torch.export import Dim, export
from torch.export.graph_signature import InputKind
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


class Calibrate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = torch.tensor([0.25, -1.0])

    def forward(self, readings):
        gains = torch.tensor([3.0, 5.0])
        return (readings * gains + self.bias) / torch.tensor(4.0)


def constant_targets(program):
    specs = program.graph_signature.input_specs
    return [spec.target for spec in specs if spec.kind == InputKind.CONSTANT_TENSOR]


@instantiate_parametrized_tests
class TestPassOverLiftedConstants(TestCase):
    @parametrize("strict", [False, True])
    @parametrize("decomposed", [False, True])
    @parametrize("dynamic", [False, True])
    def test_identity_pass(self, strict, decomposed, dynamic):
        model, shapes = Calibrate(), ({0: Dim("rows")},) if dynamic else None
        program = export(
            model, (torch.randn(3, 2),), dynamic_shapes=shapes, strict=strict
        )
        if decomposed:
            program = program.run_decompositions()
        self.assertEqual(len(constant_targets(program)), 3)

        retraced = program._transform_do_not_use(IdentityPass())

        self.assertIsNot(retraced.graph, program.graph)
        self.assertEqual(constant_targets(retraced), constant_targets(program))
        readings = torch.randn(7 if dynamic else 3, 2)
        self.assertEqual(retraced.module()(readings), model(readings))
        (result,) = retraced.graph.output_node().args[0]
        self.assertEqual(isinstance(result.meta["val"].shape[0], torch.SymInt), dynamic)


if __name__ == "__main__":
    run_tests()
