# Owner(s): ["module: ProxyTensor"]
import copy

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


STEPS = {
    "direct": lambda count, x: x * count.add_(1),
    "view": lambda count, x: x * count[0].add_(x[0]),
    "literal": lambda count, x: x * count.add_(torch.tensor(1.0)),
    "metadata": lambda count, x: x * count.unsqueeze_(0),
}
READS = {
    "item": lambda count: count.item(),
    "derived": lambda count: (count * torch.tensor(2.0)).item(),
}
X = torch.tensor([1.0, 2.0])


@instantiate_parametrized_tests
class TestTracingRestoresCapturedState(TestCase):
    @parametrize("step", STEPS)
    @parametrize("pre_dispatch", [False, True])
    def test_attribute(self, step, pre_dispatch):
        model, eager = Counter(STEPS[step]), Counter(STEPS[step])
        traced = make_fx(model, pre_dispatch=pre_dispatch)(X)
        self.assertEqual(model.count, torch.ones(1))
        for _ in range(2):
            self.assertEqual(traced(X), eager(X))

    def test_batch_norm(self):
        model = torch.nn.BatchNorm1d(1)
        before = copy.deepcopy(model.state_dict())
        make_fx(model)(X[:, None])
        self.assertEqual(model.state_dict(), before, atol=0, rtol=0)

    def test_failed_trace(self):
        model = Counter(lambda count, x: count.add_(1) + x.sum().item())
        with self.assertRaisesRegex(RuntimeError, "data-dependent"):
            make_fx(model)(X)
        self.assertEqual(model.count, torch.ones(1))

    def test_export_leaves_no_autograd_history(self):
        model = Counter(lambda count, x: x * count.add_(x[0]))
        torch.export.export(model, (X.clone().requires_grad_(),), strict=False)
        self.assertIsNone(model.count.grad_fn)
        self.assertFalse(model.count.requires_grad)

    @parametrize("read", READS)
    def test_value_read_before_a_write_is_refused(self, read):
        model = Counter(lambda count, x: x * READS[read](count) + count.add_(1))
        with self.assertRaisesRegex(RuntimeError, "Python value and then mutated"):
            make_fx(model)(X)
        with self.assertRaisesRegex(RuntimeError, "Python value and then mutated"):
            torch.export.export(model, (X,), strict=False)
        self.assertEqual(model.count, torch.ones(1))

    @parametrize("read", READS)
    def test_value_that_is_only_read(self, read):
        model = Counter(lambda count, x: x * READS[read](count))
        self.assertEqual(make_fx(model)(X)(-X), model(-X))

    def test_inputs_are_still_mutated(self):
        x = torch.zeros(2)
        make_fx(lambda x: x.add_(1))(x)
        self.assertEqual(x, torch.ones(2))


if __name__ == "__main__":
    run_tests()
