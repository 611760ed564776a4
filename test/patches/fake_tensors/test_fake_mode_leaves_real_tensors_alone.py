# Owner(s): ["module: fakeTensor"]
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


WRITES = {
    "add": lambda t, other: t.add_(1),
    "sub": lambda t, other: t.sub_(other),
    "mul": lambda t, other: t.mul_(3),
    "div": lambda t, other: t.div_(4),
    "floor_divide": lambda t, other: t.floor_divide_(2),
    "copy": lambda t, other: t.copy_(other),
    "out": lambda t, other: torch.add(other, 1, out=t),
    "literal": lambda t, other: t.add_(torch.tensor(1.0)),
}


class Stateful(torch.nn.Module):
    def __init__(self, write, size):
        super().__init__()
        self.write = write
        self.state = torch.full((size,), 8.0)
        self.other = torch.full((size,), 2.0)

    def forward(self, x):
        self.write(self.state, self.other)
        return x * self.state


@instantiate_parametrized_tests
class TestFakeModeLeavesRealTensorsAlone(TestCase):
    @parametrize("write", WRITES)
    @parametrize("size", [1, 2])
    def test_export(self, write, size):
        model, eager = Stateful(WRITES[write], size), Stateful(WRITES[write], size)
        x = torch.tensor([1.0, 2.0])
        exported = torch.export.export(model, (x,), strict=False).module()
        self.assertEqual(model.state, eager.state)
        for _ in range(2):
            self.assertEqual(exported(x), eager(x))

    @parametrize("allow_non_fake_inputs", [False, True])
    def test_fake_mode(self, allow_non_fake_inputs):
        real = torch.zeros(2)
        with FakeTensorMode(allow_non_fake_inputs=allow_non_fake_inputs):
            real.add_(1)
        self.assertEqual(real, torch.zeros(2))

    @parametrize("through_view", [False, True])
    def test_old_value_is_not_folded_after_a_write(self, through_view):
        real = torch.ones(1)
        with FakeTensorMode(allow_non_fake_inputs=True):
            self.assertEqual((real * 2).item(), 2.0)
            (real[0] if through_view else real).add_(1)
            with self.assertRaises(DataDependentOutputException):
                (real * 2).item()

    def test_real_tracing_writes_at_most_once(self):
        model = Stateful(WRITES["literal"], 1)
        make_fx(model)(torch.ones(2))
        self.assertLessEqual(model.state.item(), 9.0)

    @parametrize("through_view", [False, True])
    def test_rerunning_a_graph_on_its_example_values(self, through_view):
        model = Stateful(lambda t, _: (t[0] if through_view else t).add_(1), 1)
        ep = torch.export.export(model, (torch.ones(2),), strict=False)
        values = [n.meta["val"] for n in ep.graph.find_nodes(op="placeholder")]
        with values[0].fake_mode:
            ep.graph_module(*values)
        self.assertEqual(model.state, torch.tensor([8.0]))
        self.assertIsNone(values[0].constant)

    def test_numbers_and_own_constants_still_fold(self):
        with FakeTensorMode():
            quotient = torch.div(6, 2)
            quotient.add_(1)
            self.assertEqual(quotient.item(), 4.0)


if __name__ == "__main__":
    run_tests()
