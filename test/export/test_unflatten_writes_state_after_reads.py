# Owner(s): ["oncall: export"]
import torch
from torch.export import export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


class Stateful(torch.nn.Module):
    def __init__(self, step, dtype=torch.float32):
        super().__init__()
        self.step = step
        self.register_buffer("a", torch.ones(2, 2, dtype=dtype))
        self.register_buffer("b", torch.full((2, 2), 2, dtype=dtype))

    def forward(self, x):
        return self.step(self, x)


class Outer(torch.nn.Module):
    def __init__(self, step):
        super().__init__()
        self.inner = Stateful(step)

    def forward(self, x):
        return self.inner(x)


def three_calls(module):
    x = torch.tensor([[0.5, 1.25], [2.75, -4.5]])
    return [module(x * call) for call in (1, 2, 3)], dict(module.named_buffers())


class TestUnflattenWritesStateAfterReads(TestCase):
    def check(self, step):
        ep = export(Outer(step), (torch.ones(2, 2),)).run_decompositions({})
        self.assertEqual(three_calls(unflatten(ep)), three_calls(Outer(step)))

    def test_old_value_is_read_after_the_new_one_is_computed(self):
        def step(m, x):
            row = m.a[0]
            new = m.a + x
            result = row * new
            m.a.copy_(new)
            return result

        self.check(step)

    def test_view_of_the_new_value_is_returned(self):
        def step(m, x):
            new = m.a + x
            m.a.copy_(new)
            return new.view(4)

        self.check(step)

    def test_new_value_is_an_input(self):
        def step(m, x):
            change = x - m.a
            m.a.copy_(x)
            return change

        self.check(step)


if __name__ == "__main__":
    run_tests()
