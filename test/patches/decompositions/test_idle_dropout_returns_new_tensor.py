# Owner(s): ["oncall: export"]

from helpers import Variadic

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class TestIdleDropoutReturnsNewTensor(TestCase):
    def test_write_to_the_result_leaves_the_input(self):
        for p, train in ((0.5, False), (0.0, True)):

            def function(x, p=p, train=train):
                return x, torch.native_dropout(x, p, train)[0].add_(1)

            for strict in (False, True):
                ep = export(Variadic(function), (torch.zeros(3),), strict=strict)
                for form in (ep, ep.run_decompositions()):
                    self.assertEqual(
                        form.module()(torch.ones(3)), function(torch.ones(3))
                    )

    def test_train_of_none_drops(self):
        model, x = Variadic(lambda x: torch.native_dropout(x, 1.0, None)), torch.ones(3)
        self.assertEqual(export(model, (x,)).run_decompositions().module()(x), model(x))


if __name__ == "__main__":
    run_tests()
