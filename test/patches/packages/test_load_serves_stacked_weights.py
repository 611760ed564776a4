# Owner(s): ["module: inductor"]
from unittest import mock

import torch
import torch.utils._pytree as pytree
from torch.export.pt2_archive._package import AOTICompiledModel
from torch.testing._internal.common_utils import run_tests, TestCase


class StackingRuntime:
    """As the runtime does, folds a stack of the weights after each update."""

    def __init__(self):
        self.weights = {"w": torch.ones(2)}
        self.load_constants({}, False, False, False)

    def get_constant_fqns(self):
        return ["w", "_FOLDED_CONST_precomputed_0"]

    def load_constants(self, weights, use_inactive, full, user_managed, *rest):
        self.weights |= weights
        self.stack = self.weights["w"].clone()

    def get_call_spec(self):
        specs = pytree.tree_structure(((0,), {})), pytree.tree_structure(0)
        return [pytree.treespec_dumps(spec) for spec in specs]

    def get_metadata(self):
        return {}

    def boxed_run(self, inputs):
        return [inputs[0] * self.stack]


class TestLoadServesStackedWeights(TestCase):
    def test_stacks_are_hidden_and_follow_the_weights(self):
        model, x = AOTICompiledModel(StackingRuntime()), torch.randn(2)
        self.assertEqual(model.get_constant_fqns(), ["w"])
        weight = torch.randn(2)
        model.load_constants({"w": weight}, check_full_update=True, user_managed=True)
        weight.neg_()
        self.assertEqual(model(x), x * weight)

    def test_other_packages_keep_their_loader(self):
        loader = mock.Mock(get_constant_fqns=lambda: ["w"])
        self.assertIs(AOTICompiledModel(loader).loader, loader)


if __name__ == "__main__":
    run_tests()
