# Owner(s): ["oncall: export"]
import copy
import copyreg
from unittest import mock

from helpers import Function, Stateful, three_calls

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class TestTraceShallowCopies(TestCase):
    def check(self, function, modes=(False, True)):
        shapes = ({0: Dim("batch")},)
        for strict in modes:
            args = (torch.randn(2, 3),)
            ep = export(Function(function), args, dynamic_shapes=shapes, strict=strict)
            x = torch.randn(4, 3)
            for program in ep, ep.run_decompositions():
                ours, eagers = x.clone(), x.clone()
                self.assertEqual(program.module()(ours), function(eagers))
                self.assertEqual(ours, eagers)

    def test_copy_of_an_input(self):
        self.check(lambda x: copy.copy(x) + x.tanh())

    def test_copy_shares_memory(self):
        def function(x):
            copy.copy(x).add_(1)
            return x * 2

        self.check(function)

    def test_copy_has_its_own_shape(self):
        def function(x):
            y = x * 2
            other = copy.copy(y).unsqueeze_(0)
            return y.mul_(3), other

        self.check(function)

    def test_copy_keeps_python_attributes(self):
        def function(x):
            y = x + 1
            y.scale = 3
            return copy.copy(y).scale * y

        self.check(function, modes=(False,))

    def test_copy_of_a_captured_tensor(self):
        table = torch.arange(3.0)
        self.check(lambda x: x + copy.copy(table))

    def test_write_through_a_copy_of_a_buffer(self):
        def step(m, x):
            copy.copy(m.a).add_(x)
            return m.a * 2

        for strict in False, True:
            ep = export(Stateful(step), (torch.ones(2, 2),), strict=strict)
            outputs, _ = three_calls(ep.module())
            self.assertEqual(outputs, three_calls(Stateful(step))[0])

    def test_no_gradient_flows_through_a_copy(self):
        model = Function(lambda x: copy.copy(x) * x)
        for strict in False, True:
            x = torch.randn(3, requires_grad=True)
            output = export(model, (x,), strict=strict).module()(x)
            self.assertEqual(torch.autograd.grad(output.sum(), x), (x,))

    def test_eager_still_goes_by_the_pickle_protocol(self):
        weight = torch.nn.Parameter(torch.randn(3))
        weight.tag = "bias"
        other = copy.copy(weight)
        self.assertIsInstance(other, torch.nn.Parameter)
        self.assertEqual((other.data_ptr(), other.tag), (weight.data_ptr(), "bias"))

        reducers = {torch.nn.Parameter: lambda t: (torch.zeros, (2,))}
        with mock.patch.dict(copyreg.dispatch_table, reducers):
            self.assertEqual(copy.copy(weight), torch.zeros(2))


if __name__ == "__main__":
    run_tests()
