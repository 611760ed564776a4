# Owner(s): ["module: ProxyTensor"]
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


class Counter(torch.nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.count = torch.ones(1)

    def forward(self, x):
        return self.step(self.count, x)


READS = {
    "item": lambda count: count.item(),
    "derived": lambda count: (count * torch.tensor(2.0)).item(),
}
X = torch.tensor([1.0, 2.0])
TRACERS = {
    "real": lambda model: make_fx(model)(X),
    "export": lambda model: torch.export.export(model, (X,), strict=False).module(),
}


@instantiate_parametrized_tests
class TestTracingRestoresCapturedState(TestCase):
    @parametrize("through_view", [False, True])
    def test_export_leaves_no_autograd_history(self, through_view):
        model = Counter(lambda t, x: x * (t[0] if through_view else t).add_(x[0]))
        torch.export.export(model, (X.clone().requires_grad_(),), strict=False)
        self.assertIsNone(model.count.grad_fn)
        self.assertFalse(model.count.requires_grad)

    @parametrize("read", READS)
    @parametrize("tracer", TRACERS)
    def test_value_read_before_a_write_is_refused(self, read, tracer):
        model = Counter(lambda count, x: x * READS[read](count) + count[0].add_(1))
        with self.assertRaisesRegex(RuntimeError, "Python value and then mutated"):
            TRACERS[tracer](model)

    @parametrize("read", READS)
    @parametrize("tracer", TRACERS)
    def test_value_that_is_only_read(self, read, tracer):
        other = torch.zeros(2)
        model = Counter(lambda t, x: x * READS[read](t) + other.mul_(0))
        self.assertEqual(TRACERS[tracer](model)(-X), model(-X))

    def test_advice_for_a_first_call_can_be_followed(self):
        def step(flag, x):
            scale = 2 if flag.item() == 0 else 3
            flag.clamp_(max=0)
            return x * scale

        model = Counter(step)
        with self.assertRaisesRegex(RuntimeError, "call the function once before"):
            make_fx(Counter(step))(X)
        model(X)
        self.assertEqual(make_fx(model)(X)(-X), model(-X))

    @parametrize("tracer", TRACERS)
    def test_flag_that_is_cleared_after_it_is_read(self, tracer):
        model = Counter(lambda flag, x: x * flag.item() + flag.zero_())
        with self.assertRaisesRegex(RuntimeError, "call the function once before"):
            TRACERS[tracer](model)
        model(X)
        self.assertEqual(TRACERS[tracer](model)(-X), model(-X))

    @parametrize("tracer", TRACERS)
    def test_flag_that_is_set_to_its_value(self, tracer):
        model = Counter(lambda flag, x: x * flag.item() * flag.fill_(1))
        self.assertEqual(TRACERS[tracer](model)(-X), -X)

    @parametrize("tracer", TRACERS)
    def test_neighbour_in_the_same_storage_is_written(self, tracer):
        scale, steps = torch.tensor([2.0, 0.0])
        model = Counter(
            lambda _, x: x * scale.item() + steps.add_(1) * 0 + scale.item()
        )
        self.assertEqual(TRACERS[tracer](model)(-X), -X * 2 + 2)

    def test_check_can_be_turned_off(self):
        model = Counter(lambda count, x: x * count.item() + count.add_(1))
        traced = make_fx(model, _error_on_data_dependent_ops=False)(X)
        self.assertEqual(traced(X), X + 3)

    def test_real_tracing_runs_the_function(self):
        model, x = Counter(lambda count, x: x.add_(count.add_(1))), torch.zeros(2)
        make_fx(model)(x)
        self.assertEqual([model.count, x], [torch.tensor([2.0]), torch.full((2,), 2.0)])


if __name__ == "__main__":
    run_tests()
