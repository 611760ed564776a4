# Owner(s): ["oncall: export"]
import operator
import warnings
from collections import deque
from types import SimpleNamespace

from helpers import Stateful, three_calls

import torch
from torch.export import Dim, export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


def nested(step):
    return torch.nn.Sequential(Stateful(step))


def delay(m, x):
    oldest, m.a, m.b = m.a, m.b, x + m.b.t()
    return oldest


def holding(step, **attributes):
    model = Stateful(step)
    vars(model).update(attributes)
    return model


def growing(build, read, is_short=operator.lt):
    def step(m, x):
        n = x.shape[0]
        if m.table is None or is_short(m.length, n):
            m.length, m.table = n, build(n)
        return x + read(m.table, n).sum()

    return holding(step, table=None, length=0)


def head(table, n):
    return table[:n]


def tail(table, n):
    return table[-n:]


def corner(table, n):
    return table[..., :n, :n]


class CrossAttention(torch.nn.Module):
    def __init__(self, project=lambda x, memory: memory.sin()):
        super().__init__()
        self.project, self.keys = project, None

    def forward(self, x, memory):
        if self.keys is None:
            self.keys = self.project(x, memory)
        return x @ self.keys.t() / memory.shape[0]


class TestExportKeepsStateAssignments(TestCase):
    def export(self, model, **options):
        return export(model, (torch.ones(2, 2),), **options)

    def check(self, step, make=nested):
        ep = self.export(make(step))
        self.assertEqual(three_calls(ep.module()), three_calls(make(step)))

    def check_outputs(self, step):
        module = self.export(nested(step)).module()
        self.assertEqual(three_calls(module)[0], three_calls(nested(step))[0])

    def assertRefused(self, model, reason):
        with self.assertRaisesRegex(RuntimeError, reason):
            self.export(model)

    def test_earlier_reads_keep_the_old_value(self):
        self.check(delay, make=Stateful)

    def test_submodule(self):
        self.check(delay)

    def test_buffers_that_take_turns(self):
        def step(m, x):
            m.a, m.b = m.b, m.a
            return m.a.add_(x) - m.b

        self.check(step)

    def test_submodule_with_a_preserved_signature(self):
        def step(m, x):
            m.a = (m.a + x).sin()
            return m.a * 2

        ep = self.export(nested(step), preserve_module_call_signature=("0",))
        self.assertEqual(three_calls(unflatten(ep)), three_calls(nested(step)))

    def test_parameter(self):
        def step(m, x):
            m.w = torch.nn.Parameter(m.w / 2)
            return x * m.w

        def make(step):
            model = Stateful(step)
            model.w = torch.nn.Parameter(torch.ones(2))
            return model

        self.check(step, make)

    def test_other_dtype_or_shape(self):
        def widen(m, x):
            m.a = m.a + x
            return m.a

        def grow(m, x):
            m.a = torch.cat([m.a, x])
            return m.a.sum()

        self.assertRefused(Stateful(widen, torch.int64), "to a: .*int64.* to .*float32")
        self.assertRefused(nested(grow), r"to 0.a: .*\(2, 2\).* to .*\(4, 2\)")

    def test_changes_that_no_output_shows(self):
        def cast(m, x):
            m.a = m.a.double()
            return m.a + x

        def broadcast(m, x):
            change, m.a = x - m.a, x.mean()
            return change

        def cache(m, x):
            m.a = torch.arange(4.0)
            return x.flatten() + m.a

        with warnings.catch_warnings():
            warnings.filterwarnings("error", "The exported program")
            for step in (cast, broadcast, cache):
                self.check_outputs(step)

    def test_statistic_that_no_output_reads(self):
        def step(m, x):
            m.a, m.b = torch.cat([m.a, x]), m.b + x
            return m.b * 2

        with self.assertWarnsRegex(UserWarning, "does not keep 0.a as"):
            self.check_outputs(step)

    def test_history_is_the_models(self):
        def step(m, x):
            result, m.a = x + m.a, x * m.w
            return result

        def history(tensor):
            seen, pending = set(), [tensor.grad_fn]
            while pending:
                if (node := pending.pop()) is not None and node not in seen:
                    seen.add(node)
                    pending += [earlier for earlier, _ in node.next_functions]
            return len(seen)

        model, eager = Stateful(step), Stateful(step)
        model.w, eager.w = (torch.nn.Parameter(torch.ones(2)) for _ in range(2))
        module, lengths = self.export(model).module(), set()
        for x in torch.randn(4, 2, 2):
            results = module(x), eager(x)
            lengths.add(history(module.a))
        self.assertEqual(len(lengths), 1)
        for result in results:
            result.sum().backward()
        self.assertEqual(module.w.grad, eager.w.grad)

    def test_only_doubt_makes_export_trace_again(self):
        calls = []

        def step(m, x):
            calls.append(x)
            return delay(m, x)

        self.export(nested(step))
        self.assertEqual(len(calls), 1)

    def test_later_call_that_cannot_be_traced(self):
        def step(m, x):
            if m.a.ndim == 2 or m.a.sum() > 0:
                m.a = x.flatten()
            return m.a * 2

        self.assertRefused(nested(step), "to 0.a: .*A later call cannot be traced")

    def test_later_call_branches_on_a_plain_attribute(self):
        def step(m, x):
            if m.last is None or (x - m.last).abs().max() > 0.1:
                m.last, m.result = x, x * 2
            return m.result

        model = Stateful(step)
        model.last = model.result = None
        self.assertRefused(model, "plain attribute.*A later call cannot be traced")

    def test_argument_that_only_the_first_call_reads(self):
        for shapes in None, ({0: Dim("new")}, {0: Dim("encoded")}):
            args = torch.randn(2, 4), torch.randn(3, 4)
            with self.assertWarnsRegex(UserWarning, "reads memory in its first call"):
                module = export(CrossAttention(), args, dynamic_shapes=shapes).module()
            for memory in torch.randn(2, 3, 4):
                model = CrossAttention()
                for x in torch.randn(2, 2, 4):
                    self.assertEqual(module(x, memory), model(x, memory))

    def test_first_call_keeps_more_than_an_ignored_argument(self):
        args = torch.randn(2, 4), torch.randn(3, 4)
        for keep in (lambda x, m: m + x.mean(), lambda x, m: m + torch.rand_like(m)):
            with self.assertRaisesRegex(RuntimeError, "keys: .* plain attribute"):
                export(CrossAttention(keep), args)

    def test_read_of_only_the_dtype_or_shape(self):
        def reads_dtype(m, x):
            result, m.a = x.to(m.a.dtype), x.double()
            return result

        def reads_shape(m, x):
            result, m.a = x * len(m.a), x[:1]
            return result

        for step, change in (reads_dtype, "float64"), (reads_shape, r"\(1, 2\)"):
            self.assertRefused(nested(step), f"to 0.a: it changes from .*{change}")

    def test_shared_memory(self):
        def step(m, x):
            m.a = m.a + x
            return m.a + m.b + m.held[0]

        tied, listed = Stateful(step), Stateful(step)
        tied.b, tied.held, listed.held = tied.a, [1], [listed.a]
        self.assertRefused(tied, "to a: it shares memory")
        self.assertRefused(listed, "to a: it shares memory")

    def test_alias_that_is_then_written(self):
        def step(m, x):
            result = m.b.add_(x) + m.a
            m.a = m.b
            return result

        self.assertRefused(nested(step), "Assign a clone")

    def test_first_use(self):
        def lazy(first, then=lambda cache: cache):
            def step(m, x):
                if m.cache is None:
                    m.cache = first(x)
                return then(m.cache) + x

            model = Stateful(step)
            model.register_buffer("cache", None)
            return model

        x = torch.randn(2, 2)
        self.assertEqual(self.export(lazy(torch.ones_like)).module()(x), x + 1)
        self.assertRefused(lazy(torch.sin), "first use of cache")
        self.assertRefused(lazy(torch.rand_like), "first use of cache")
        self.assertRefused(lazy(torch.ones_like, torch.cos_), "first use of cache")

    def test_stash_and_mask_that_start_as_none(self):
        def step(m, x):
            if m.mask is None:
                m.mask = torch.ones(2, 2)
                m.mask.triu_()
            m.mask = m.mask.double()
            m.weights = (x * m.mask).softmax(-1)
            return m.weights + x

        def make():
            model = Stateful(step)
            model.register_buffer("mask", None)
            model.register_buffer("weights", None)
            return model

        module = self.export(make()).module()
        self.assertEqual(three_calls(module)[0], three_calls(make())[0])

    def test_empty_buffer_is_like_none(self):
        def first_input(m, x):
            if m.a.numel() == 0:
                m.a = x.clone()
            return m.a * x

        def stash(m, x):
            m.a = x.sin()
            return m.a * x

        def make(step):
            model = Stateful(step)
            model.a = torch.empty(0)
            return model

        self.assertRefused(make(first_input), "first use of a")
        module = self.export(make(stash)).module()
        self.assertEqual(three_calls(module)[0], three_calls(make(stash))[0])

    def test_alias_of_running_statistics(self):
        def step(m, x):
            m.norm(x)
            seen, m.a = m.a * 1, m.norm.running_mean
            return seen

        model = Stateful(step)
        model.norm, model.a = torch.nn.BatchNorm1d(2), torch.zeros(2)
        self.assertRefused(model, "assignment to a: it makes two names share")

    def test_unread_buffer_that_cannot_take_a_write(self):
        def step(m, x):
            m.a, m.b = x * 2, x * 3
            return m.a + m.b

        model = Stateful(step)
        model.original_a, model.b = model.a, torch.zeros(1).expand(2, 2)
        with self.assertWarnsRegex(UserWarning, "does not keep a, b as"):
            module = self.export(model).module()
        self.assertEqual(module(torch.ones(2, 2)), torch.full((2, 2), 5.0))
        self.assertEqual(model.original_a, torch.ones(2, 2))

    def check_lengths(self, *how):
        shapes = ({0: Dim.AUTO},)
        module = export(growing(*how), (torch.ones(6),), dynamic_shapes=shapes).module()
        eager = growing(*how)
        for x in map(torch.randn, (6, 9, 4)):
            self.assertEqual(module(x), eager(x))

    def test_table_that_a_longer_one_extends(self):
        def rotary(n):
            angles = torch.outer(torch.arange(n), torch.arange(2.0))
            return torch.cat([angles, angles], -1).cos()

        def sinusoid(n):
            table = torch.zeros(n, 4)
            table[:, ::2] = torch.arange(n).unsqueeze(1).sin()
            return 1 - table

        def mask(n):
            future = ~torch.ones(n, n, dtype=torch.bool).tril()
            return torch.zeros(n, n).masked_fill_(future, -9).view(1, n, n)

        for build, read in (rotary, head), (sinusoid, head), (mask, corner):
            self.check_lengths(build, read)

    def test_table_that_a_longer_one_does_not_extend(self):
        for build, read in (
            (torch.arange, tail),
            (torch.arange, lambda table, n: table),
            (lambda n: torch.arange(n).flip(0), head),
            (lambda n: torch.arange(n).float().softmax(0), head),
            (lambda n: torch.arange(n * n).view(n, n), corner),
            (lambda n: torch.ones(n, n) @ torch.ones(n, n), corner),
        ):
            with self.assertRaisesRegex(RuntimeError, "to table: .* would not match"):
                self.check_lengths(build, read)

    def test_table_that_only_a_shorter_call_reuses(self):
        self.check_lengths(torch.arange, head, operator.le)
        with self.assertRaisesRegex(RuntimeError, "to table: .* would not match"):
            self.check_lengths(torch.arange, tail, operator.le)

    def test_state_in_an_object(self):
        def step(m, x):
            m.held.total, m.held.unread = m.held.total + x, x * 2
            return m.held.total

        total = torch.ones(2, 2)
        model = holding(step, held=SimpleNamespace(total=total, unread=total + 1))
        self.assertRefused(model, "to held.total: a program keeps no state")
        self.assertIs(model.held.total, total)

    def test_delay_lines(self):
        def grows(m, x):
            m.line.append(x)
            return x + m.line[-4] if len(m.line) >= 4 else x + 0

        def shifts(m, x):
            m.line.append(x)
            return x + m.line.popleft()

        self.assertRefused(holding(grows, line=[]), "to line.* would not match")
        line = deque([torch.zeros(2, 2)] * 4)
        self.assertRefused(holding(shifts, line=line), "to line.* would not match")

    def test_log_needs_two_more_calls(self):
        def step(m, x):
            calls.append(x)
            m.log.append({"output": x * 2})
            return m.log[-1]["output"]

        calls, model = [], holding(step, log=[])
        self.assertEqual(self.export(model).module()(model.a), model.b)
        self.assertEqual((len(calls), model.log), (3, []))

    def test_scratch_space_that_each_call_overwrites(self):
        def lazy(write):
            def step(m, x):
                if m.scratch is None:
                    m.scratch = torch.zeros(2, 2)
                write(m.scratch, x)
                return m.scratch * 2

            return holding(step, scratch=None)

        for write in (
            lambda t, x: t[1:].copy_(x[:1]),
            lambda t, x: t.chunk(2)[1].copy_(x[:1]),
            lambda t, x: torch.mm(x, x, out=t),
        ):
            module = self.export(lazy(write)).module()
            self.assertEqual(three_calls(module), three_calls(lazy(write)))
        self.assertRefused(lazy(lambda t, x: t[1:].add_(x[:1])), "to scratch")
        self.assertRefused(lazy(lambda t, x: torch.add(t, x, out=t)), "to scratch")

    def test_cast_cache_that_is_read_where_it_was_written(self):
        def step(m, x):
            m.a = m.a.to(x)
            m.a[:1] = x[:1] / 3
            return x * m.a[:1]

        module = self.export(Stateful(step, torch.half)).module()
        eager = Stateful(step, torch.half)
        self.assertEqual(three_calls(module)[0], three_calls(eager)[0])

    def test_reduction_of_one_element(self):
        def step(m, x):
            m.a = torch.max(m.a.max(), x.max())
            return x / m.a

        model, eager = Stateful(step), Stateful(step)
        model.a, eager.a = torch.zeros(1), torch.zeros(1)
        module = self.export(model).module()
        self.assertEqual(three_calls(module)[0], three_calls(eager)[0])


if __name__ == "__main__":
    run_tests()
