# Owner(s): ["oncall: export"]
import torch
from torch._higher_order_ops.scan import scan, scan_op
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase
from torch.utils.flop_counter import FlopCounterMode


class Recurrence(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(3, 3))

    def step(self, carry, x):
        carry = (carry @ self.weight + x).tanh()
        return carry, carry * x

    def forward(self, xs):
        return scan(self.step, xs.new_zeros(3), xs)

    def loop(self, xs):
        carry, ys = xs.new_zeros(3), []
        for x in xs:
            carry, y = self.step(carry, x)
            ys.append(y)
        return carry, torch.stack(ys)


class TestScanRunsWithoutTracing(TestCase):
    def test_body_runs_once_for_each_step(self):
        seen = []

        def body(carry, x, weight):
            seen.append(type(x))
            return [carry * weight + x, carry + x]

        weight = torch.tensor(2.0, requires_grad=True)
        last, ys = scan_op(body, [torch.zeros(())], [torch.ones(3)], (weight,))
        self.assertEqual(seen, [torch.Tensor] * 3)
        self.assertEqual((last, ys), (torch.tensor(7.0), torch.tensor([1.0, 2, 4])))
        self.assertEqual(torch.autograd.grad(last, weight)[0], 5.0)

    def test_gradients_of_an_exported_scan(self):
        model, xs = Recurrence(), torch.randn(4, 3, requires_grad=True)
        with torch.no_grad():
            module = export(model, (torch.randn(4, 3),)).module()

        def results(function, weight):
            carry, ys = function(xs)
            loss = carry.sum() + ys.square().sum()
            return carry, ys, torch.autograd.grad(loss, (xs, weight))

        self.assertEqual(
            results(module, module.weight), results(model.loop, model.weight)
        )

    def test_functional_gradient_and_count_of_flops(self):
        model, xs = Recurrence().requires_grad_(False), torch.randn(4, 3)

        def results(function):
            with FlopCounterMode(display=False) as counter:
                function(xs)
            gradient = torch.func.grad(lambda xs: function(xs)[1].sum())(xs)
            return gradient, counter.get_total_flops()

        self.assertEqual(results(export(model, (xs,)).module()), results(model.loop))

    def test_results_may_be_written_before_backward(self):
        def body(carry, x):
            return [(carry + x).exp(), x.exp()]

        xs = torch.zeros(1, requires_grad=True)
        last, ys = scan_op(body, [torch.zeros(())], [xs], ())
        (last.mul_(2) + ys.mul_(3).sum()).backward()
        self.assertEqual(xs.grad, torch.tensor([5.0]))


if __name__ == "__main__":
    run_tests()
