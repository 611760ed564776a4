# Owner(s): ["oncall: export"]
from helpers import Stateful, three_calls

import torch
from torch.export import export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


class Outer(torch.nn.Module):
    def __init__(self, step):
        super().__init__()
        self.inner = Stateful(step)

    def forward(self, x):
        return self.inner(x)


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
