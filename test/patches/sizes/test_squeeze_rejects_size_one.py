# Owner(s): ["oncall: export"]
import io
import itertools

from helpers import Variadic

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


def exported(function, strict=False):
    shapes = (({0: Dim("n", min=1)},),)
    return export(
        Variadic(function), (torch.ones(3, 1),), dynamic_shapes=shapes, strict=strict
    )


class TestSqueezeRejectsSizeOne(TestCase):
    def test_size_of_an_input(self):
        for strict, dims in itertools.product((False, True), ((), (0,), ((-2, 1),))):

            def function(x, dims=dims):
                return x * x.squeeze(*dims).dim()

            ep, file = exported(function, strict), io.BytesIO()
            torch.export.save(ep, file)
            file.seek(0)
            for form in (ep, ep.run_decompositions(), torch.export.load(file)):
                module, x = form.module(), torch.ones(2, 1)
                self.assertEqual(module(x), function(x))
                self.assertRaisesRegex(AssertionError, "!= 1", module, x[:1])

    def test_data_dependent_size(self):
        def function(x):
            return x * x.nonzero().squeeze(0).dim()

        module = export(Variadic(function), (torch.ones(3),)).module()
        self.assertEqual(module(torch.arange(3.0)), function(torch.arange(3.0)))
        self.assertRaisesRegex(RuntimeError, "assertion", module, torch.eye(3)[0])

    def test_rank_that_is_read_before_the_result_is_returned(self):
        def function(x):
            y = x.squeeze().sigmoid()
            return y.unsqueeze(0) if y.ndim == 0 else y

        for strict in (False, True):
            module = exported(function, strict).module()
            self.assertRaisesRegex(AssertionError, "!= 1", module, torch.ones(1, 1))

    def test_rank_that_nothing_can_tell(self):
        x = torch.ones(1, 1)
        for function in (
            lambda x: x.squeeze().sum(),
            lambda x: x.squeeze().exp().view(-1),
            lambda x: x.squeeze().sigmoid(),
            lambda x: x.index_select(0, x[:, 0].nonzero().squeeze()),
        ):
            ep = exported(function)
            for module in (ep.module(), ep.run_decompositions().module()):
                torch.testing.assert_close(module(x), function(x))

    def test_squeeze_of_a_static_dimension_accepts_one(self):
        module = exported(lambda x: x.squeeze(-1)).module()
        self.assertEqual(module(torch.ones(1, 1)), torch.ones(1))


if __name__ == "__main__":
    run_tests()
