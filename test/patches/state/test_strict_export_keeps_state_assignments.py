# Owner(s): ["oncall: export"]
from collections import deque

from helpers import Stateful, three_calls

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


def nested(step):
    return torch.nn.Sequential(Stateful(step))


def delay(m, x):
    oldest, m.a, m.b = m.a, m.b, x + m.b.t()
    return oldest


class Held:
    def __init__(self, total):
        self.total = total


def holding(step, held):
    model = Stateful(step)
    model.held = held
    return model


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

    def test_state_in_containers(self):
        def in_dict(m, x):
            m.held["total"] = m.held["total"] + x
            return m.held["total"]

        def in_object(m, x):
            m.held.total = m.held.total + x
            return m.held.total

        def window(m, x):
            m.held.append(x)
            return sum(m.held)

        def delay_line(m, x):
            m.held.append(x)
            return x + m.held.pop(0)

        zeros = torch.zeros(2, 2)
        for step, held in (
            (in_dict, {"total": zeros}),
            (in_object, Held(zeros)),
            (window, deque(maxlen=3)),
            (delay_line, [zeros] * 4),
        ):
            with self.assertRaisesRegex(RuntimeError, "to held.* would not match"):
                self.export(holding(step, held))

    def test_log(self):
        def step(m, x):
            m.held.append(x * 2)
            return m.held[-1]

        module = self.export(holding(step, [])).module()
        self.assertEqual(three_calls(module)[0], three_calls(holding(step, []))[0])

    def test_buffer_that_a_branch_reads_first(self):
        def step(m, x):
            m.a = torch.cond(x.sum() > 0, lambda: m.a + x, lambda: m.a - x)
            return m.a * 2

        module = self.export(nested(step)).module()
        self.assertEqual(three_calls(module)[0], three_calls(nested(step))[0])

    def test_branches_beside_a_stash(self):
        def step(m, x):
            m.a = torch.cond(x.sum() > 0, torch.add, torch.sub, (m.a, x))
            m.held = m.a
            return m.a * 2

        module = self.export(holding(step, None)).module()
        self.assertEqual(three_calls(module)[0], three_calls(holding(step, None))[0])


if __name__ == "__main__":
    run_tests()
