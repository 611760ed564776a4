# Owner(s): ["oncall: export"]
from helpers import Stateful, three_calls

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


def nested(step):
    return torch.nn.Sequential(Stateful(step))


def delay(m, x):
    oldest, m.a, m.b = m.a, m.b, x + m.b.t()
    return oldest


class TestStrictExportKeepsStateAssignments(TestCase):
    def export(self, model):
        return export(model, (torch.ones(2, 2),), strict=True)

    def test_assignments_are_kept(self):
        module = self.export(nested(delay)).module()
        self.assertEqual(three_calls(module), three_calls(nested(delay)))

    def test_augmented_assignment_adds_no_copy(self):
        def step(m, x):
            m.a += x
            return m.a * 2

        targets = [node.target for node in self.export(Stateful(step)).graph.nodes]
        self.assertIn(torch.ops.aten.add_.Tensor, targets)
        self.assertNotIn(torch.ops.aten.copy_.default, targets)

    def test_buffer_that_a_list_holds_too(self):
        def step(m, x):
            m.a = m.a + x
            return m.a + m.held[0]

        model = Stateful(step)
        model.held = [model.a]
        with self.assertRaisesRegex(RuntimeError, "to a: it shares memory"):
            self.export(model)

    def test_flag_that_changes_with_the_buffer(self):
        def make(step):
            model = Stateful(step)
            model.ready = False
            return model

        def scale_once(m, x):
            if not m.ready:
                m.a, m.ready = m.a * 2, True
            return m.a + x

        def keep_first(m, x):
            if not m.ready:
                m.a, m.ready = x * 2, True
            return m.a + x

        module = self.export(make(scale_once)).module()
        self.assertEqual(three_calls(module)[0], three_calls(make(scale_once))[0])
        with self.assertRaisesRegex(RuntimeError, "to a: a plain attribute changes"):
            self.export(make(keep_first))

    def test_buffer_that_starts_as_none(self):
        def lazy(step):
            model = Stateful(step)
            model.register_buffer("cache", None)
            return torch.nn.Sequential(model)

        def counter(m, x):
            if m.cache is None:
                m.cache = torch.zeros(2, 2)
            m.cache += 1
            return m.cache + x

        def mask(m, x):
            if m.cache is None:
                m.cache = torch.ones(2, 2)
                m.cache.triu_()
            m.cache = m.cache.double()
            return m.cache * x

        def stash(m, x):
            m.cache = x.softmax(-1)
            return m.cache @ x

        with self.assertRaisesRegex(RuntimeError, "first use of 0.cache"):
            self.export(lazy(counter))
        for step in (mask, stash):
            module = self.export(lazy(step)).module()
            self.assertEqual(three_calls(module)[0], three_calls(lazy(step))[0])


if __name__ == "__main__":
    run_tests()
