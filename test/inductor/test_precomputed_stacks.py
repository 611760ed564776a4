# Owner(s): ["module: inductor"]
"""Batching and precomputed constants are separate patches; this is where they meet."""

from test_batch_siblings import Towers

import torch
from torch import nn
from torch._inductor import compile_fx
from torch._inductor.virtualized import V
from torch.testing._internal.common_utils import run_tests, TestCase


class Rewritten(BaseException):
    """Leaves AOTInductor before it generates code."""


def cats_under_aotinductor(model, x, option):
    """The shapes of the final cats, and whether each is precomputed."""
    from torch._inductor.precomputed_constants import is_precomputed

    def stop(gm, inputs, **kwargs):
        compile_fx.view_to_reshape(gm)
        with V.set_fake_mode(compile_fx.fake_tensor_prop(gm, inputs)):
            compile_fx._recursive_post_grad_passes(gm, True)
        cats = gm.graph.find_nodes(
            op="call_function", target=torch.ops.aten.cat.default
        )
        raise Rewritten([(cat.meta["val"].shape, is_precomputed(cat)) for cat in cats])

    module = torch.export.export(model.requires_grad_(False), (x,)).module()
    try:
        compile_fx.compile_fx_aot(module, [x], stop, {f"aot_inductor.{option}": True})
    except Rewritten as rewritten:
        return rewritten.args[0]


class TestPrecomputedStacks(TestCase):
    def test_precomputed_stacks_are_one_copy_of_each_weight(self):
        class Gates(nn.Module):
            def __init__(self):
                super().__init__()
                self.gates = nn.ParameterList(torch.randn(16) for _ in range(4))

            def forward(self, x):
                return [
                    torch.stack([x * gate.expand(x.shape) for gate in gates])
                    for gates in (self.gates, self.gates, self.gates[::-1])
                ]

        cats = cats_under_aotinductor(
            Gates(), torch.randn(500, 16), "precompute_constants"
        )
        self.assertEqual([shape for shape, precomputed in cats if precomputed], [(64,)])

    def test_runtime_constant_folding_gets_no_stack_to_fold(self):
        cats = cats_under_aotinductor(
            Towers(4), torch.randn(3, 64), "use_runtime_constant_folding"
        )
        self.assertEqual(cats, [((3, 80), False)])


if __name__ == "__main__":
    run_tests()
