# Owner(s): ["oncall: export"]
import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class Lazy(torch.nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.register_buffer("table", None)
        self.register_buffer("short", torch.zeros(1))

    def forward(self, x):
        return self.step(self, x)


class TestExportForgetsLazyBuffers(TestCase):
    def check(self, step):
        model, fresh = (torch.nn.Sequential(Lazy(step)) for _ in range(2))
        x = torch.randn(3)
        ep = export(model, (x,))
        self.assertEqual(list(model.state_dict()), ["0.short"])
        self.assertEqual(vars(model[0]).keys(), vars(fresh[0]).keys())
        self.assertIs(type(model(x)), torch.Tensor)
        self.assertEqual(model(x), fresh(x))
        self.assertEqual(ep.module()(x), fresh(x))

    def test_buffer_that_was_none(self):
        def step(m, x):
            if m.table is None:
                m.table = torch.arange(3.0)
            return x * m.table

        self.check(step)

    def test_new_buffer_behind_a_new_flag(self):
        def step(m, x):
            if not hasattr(m, "built"):
                m.register_buffer("late", torch.arange(3.0), persistent=False)
                m.built = True
            return x * m.late

        self.check(step)

    def test_new_attribute(self):
        def step(m, x):
            if not hasattr(m, "pair"):
                m.pair = torch.arange(3.0), torch.ones(3)
            return x * m.pair[0]

        self.check(step)

    def test_buffer_that_is_registered_again(self):
        def step(m, x):
            m.register_buffer("short", torch.ones(1), persistent=False)
            return x + m.short

        self.check(step)

    def test_failed_export(self):
        def step(m, x):
            m.table = torch.ones(3)
            raise ValueError("stop")

        model = Lazy(step)
        with self.assertRaisesRegex(ValueError, "stop"):
            export(torch.nn.Sequential(model), (torch.ones(3),))
        self.assertIsNone(model.table)


if __name__ == "__main__":
    run_tests()
