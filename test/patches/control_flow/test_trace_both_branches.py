# Owner(s): ["oncall: export"]
import copy
import itertools
import unittest
import warnings

from helpers import all_nodes, Function, package, save_and_load, Stateful

import torch
from torch._export import config
from torch.export import Dim, export, unflatten
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.testing._internal.common_utils import run_tests, TestCase


BATCH = ({0: Dim("batch")},)
ROWS = torch.tensor([[1.0, -2.0], [3.0, 0.5], [-1.0, -1.0], [0.25, 4.0]])
INPUTS = [ROWS, -ROWS, ROWS[:1], ROWS[2:3], ROWS.abs(), -ROWS.abs()]


def export_sides(model, example=ROWS, **options):
    model = model if isinstance(model, torch.nn.Module) else Function(model)
    with config.patch(trace_both_branches=True):
        return export(model, (example.clone(),), **options)


class Gated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
        self.scale = torch.tensor([2.0, 3.0])

    def forward(self, x):
        y = self.first(x).tanh()
        if x.sum() > 0:
            return self.second(y) * self.scale, y
        return self.second(-y) + torch.tensor([1.0, 2.0]), y


def selected(x):
    mask = x[:, 0] > 0
    kept = x[mask]
    if kept.numel() == 0:
        return x.new_zeros(0)
    if kept.shape[0] > 2:
        return (kept * x[mask]).flatten().topk(5).values
    return (kept[kept > 0] / kept.max())[1:]


class TestTraceBothBranches(TestCase):
    def assert_follows(self, program, model, inputs=INPUTS):
        for x in inputs:
            self.assertEqual(program(x.clone()), model(x.clone()))

    def test_every_step_has_both_sides(self):
        model = Gated()
        ep = export_sides(model, dynamic_shapes=BATCH)
        for program in (ep, ep.run_decompositions(), save_and_load(ep)):
            self.assert_follows(program.module(), model)
        self.assert_follows(unflatten(ep), model)

    def test_start_and_weights_stand_once(self):
        ep = export_sides(model := Gated())
        targets = [node.target for node in all_nodes(ep.graph_module)]
        self.assertEqual(targets.count(torch.ops.aten.tanh.default), 1)
        self.assertEqual(ep.state_dict.keys(), model.state_dict().keys())

    def test_nodes_keep_their_modules(self):
        model = torch.nn.Sequential(Gated())
        stacks = [
            [name for name, _ in node.meta["nn_module_stack"].values()]
            for node in all_nodes(export_sides(model).graph_module)
            if node.target is torch.ops.aten.linear.default
        ]
        self.assertEqual(stacks[0], ["", "0", "0.first"])
        self.assertEqual(stacks[1:], [["", "0", "0.second"]] * 2)

    def test_kinds_of_condition(self):
        def chain(x):
            if x.min() > 0 or torch.equal(x, -x.abs()):
                return x + 1
            elif x[0, 0].item() > 0 and (x > 0).sum().item() > 1:
                return x * 2
            return x - 1

        self.assert_follows(export_sides(chain, dynamic_shapes=BATCH).module(), chain)

    def test_comparison_with_nan_is_false(self):
        def f(x):
            return x + 1 if x[0, 0].item() > 0 else x.nan_to_num()

        self.assert_follows(export_sides(f).module(), f, [ROWS, ROWS * torch.nan])

    def test_sides_have_their_own_lengths(self):
        ep = export_sides(selected, dynamic_shapes=BATCH)
        self.assert_follows(ep.module(), selected)
        self.assert_follows(package(ep), selected)

    def test_length_that_is_a_sum_of_many(self):
        def f(x):
            kept = torch.cat([x[x > bound] for bound in range(-1, 4)])
            if kept.shape[0] == 0:
                raise ValueError("all are low")
            return kept.topk(4).values if kept.numel() * 2 > 6 else kept / kept.max()

        ep = export_sides(f)
        self.assert_follows(ep.module(), f, [ROWS, -ROWS, -ROWS.abs()])
        self.assertLess(len(ep.graph_module.false_graph_0.graph.nodes), 40)

    def test_side_on_which_a_size_is_zero_knows_it(self):
        def f(x):
            kept = x[x[:, 0] > 0][:3]
            if kept.shape[0] > 0:
                return kept * 2
            return kept - 1 if kept[kept > 1].numel() > 0 else kept + 1

        side = export_sides(f).graph_module.false_graph_0
        self.assertEqual(side.graph.output_node().args[0][0].meta["val"].shape, (0, 2))

    def test_sides_return_numbers(self):
        def f(x):
            count = (x > 0).sum().item()
            return (x, count, None) if count > 2 else (-x, -1, None)

        self.assert_follows(export_sides(f, dynamic_shapes=BATCH).module(), f)

    def test_sides_write_to_state_inputs_and_views(self):
        def step(self, x):
            y = x * 2
            row = y[0]
            if x.sum() > 0:
                self.a.add_(x)
                row.zero_()
            else:
                self.b = self.b * x
                x.neg_()
            return y + self.a + self.b

        model = Stateful(step)
        ep = export_sides(copy.deepcopy(model), ROWS[:2])
        program = ep.run_decompositions().module()
        for x in (ROWS[:2], -ROWS[:2], ROWS[2:], -ROWS[2:]):
            given, expected = x.clone(), x.clone()
            self.assertEqual((program(given), given), (model(expected), expected))
        self.assertEqual(program.state_dict(), model.state_dict())

    def test_side_writes_through_a_slice_of_data_dependent_length(self):
        def f(x):
            y, count = x * 2, (x > 0).sum().item() - 3
            if x.sum() > 0:
                y[:count].zero_()
            return y

        self.assert_follows(export_sides(f).module(), f, [ROWS, -ROWS, ROWS.abs()])

    def test_branch_inside_no_grad_and_autocast(self):
        class Model(Gated):
            def forward(self, x):
                with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
                    y, _ = super().forward(x)
                return y, self.first(x)

        program = export_sides(model := Model()).module()
        self.assert_follows(program, model, INPUTS[:2])
        self.assertEqual([t.requires_grad for t in program(ROWS)], [False, True])

    def test_guards_and_checks_of_a_side_are_kept(self):
        def f(x):
            if x.sum() > 0:
                count = (x > 2).sum().item()
                torch._check(count > 0)
                return x * 2 if x.shape[0] % 2 == 0 else x
            return -x

        program = export_sides(f, dynamic_shapes=({0: Dim.AUTO},)).module()
        self.assert_follows(program, f, [ROWS, -ROWS])
        with self.assertRaisesRegex(AssertionError, "Guard failed"):
            program(ROWS[:3])
        with self.assertRaisesRegex(RuntimeError, "Runtime assertion failed"):
            program(torch.ones(4, 2))

    def test_raising_side_keeps_its_message(self):
        def f(x):
            kept = x[x > 0]
            if kept.numel() == 0:
                raise ValueError("nothing is positive")
            return kept / kept.max()

        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Export could not trace")
            ep = export_sides(f)
        for program in (ep.module(), ep.run_decompositions().module()):
            self.assertEqual(program(ROWS), f(ROWS))
            with self.assertRaisesRegex(
                RuntimeError, "ValueError: nothing is positive"
            ):
                program(-ROWS.abs())

    def test_raising_side_keeps_its_message_if_the_mask_is_used_again(self):
        def f(x):
            mask = x[:, 0] > 0
            kept = x[mask]
            if kept.shape[0] > 1:
                raise ValueError("too many")
            return kept + x[mask]

        program = export_sides(f).module()
        self.assert_follows(program, f, [-ROWS, -ROWS.abs()])
        with self.assertRaisesRegex(RuntimeError, "too many"):
            program(ROWS)

    def test_guard_that_leads_to_an_error_is_kept(self):
        def f(x):
            if x.sum() > 0 and x.shape[0] > 3:
                raise ValueError("too long")
            return x + 1

        program = export_sides(f, dynamic_shapes=({0: Dim.AUTO},)).module()
        with self.assertRaisesRegex(AssertionError, "Guard failed"):
            program(torch.ones(2, 2))

    def test_side_with_a_loop_on_data_warns_and_raises(self):
        def counted(x):
            for _ in range(x.argmax().item() if x.sum() > 0 else 0):
                x = x * 2
            return x + 1

        def until(x):
            if x.sum() > 0:
                while not x.max() < 1:
                    x = x / 2
            return x + 1

        for f, offset in ((counted, 1), (until, 2)):
            line = f"{f.__code__.co_filename}:{f.__code__.co_firstlineno + offset}"
            with self.assertWarnsRegex(UserWarning, f"could not trace .* line {line}"):
                program = export_sides(f).module()
            self.assertEqual(program(-ROWS), f(-ROWS))
            with self.assertRaisesRegex(RuntimeError, "Export could not trace"):
                program(ROWS)

    def test_for_over_data_that_writes_in_place(self):
        def best_of_each_class(x):
            kept = x[x[:, 0] > 0]
            classes = (kept[:, 1] > 0).long()
            chosen = torch.zeros_like(classes, dtype=torch.bool)
            for label in classes.unique():
                members = torch.where(classes == label)[0]
                chosen[members[kept[members, 0].argsort()[:1]]] = True
            return kept[chosen]

        ep = export_sides(best_of_each_class, dynamic_shapes=BATCH)
        for program in (save_and_load(ep), ep.run_decompositions()):
            self.assert_follows(program.module(), best_of_each_class)

    def assert_follows_when_decomposed(self, f):
        ep = export_sides(f)
        for program in (ep, ep.run_decompositions()):
            self.assert_follows(program.module(), f, [ROWS, -ROWS, ROWS.abs()])

    def test_each_step_reads_an_item_anew(self):
        def packed(x):
            y, count, last = x.new_zeros(5, 2), (x > 9).sum(), (x < 9).sum() - 4
            y[count.item()].fill_(-1)
            for row in x[x[:, 0] > 0]:
                y[count.item()].copy_(row)
                y[last.item()].add_(row)
                count += 1
            return y, y[last.item()] * 2

        self.assert_follows_when_decomposed(packed)

    def test_counter_that_starts_as_a_literal(self):
        def branched(x):
            count = torch.zeros(())
            for _ in x[x > 0]:
                count += 1
            return x * 2 if count > 4 else x + count.item()

        def weighted(x):
            count, total = torch.tensor(0), torch.zeros(())
            for value in x[x > 0]:
                total += value * (count.item() // 2)
                count += 1
            return total

        def sized(x):
            total, mask = torch.zeros(()), x[:, 0] > 0
            for _ in x[x > 0]:
                total += x[mask].shape[0]
            return total + x[mask].sum()

        for f in (branched, weighted, sized):
            self.assert_follows_when_decomposed(f)

    def test_loop_keeps_views_and_copies_apart(self):
        def f(x):
            y = x.t() * 2
            view = y.t().flatten()
            for row in x[x[:, 0] > 0]:
                view[:2].add_(row)
                y.contiguous().add_(100)
            return y

        self.assert_follows_when_decomposed(f)

    def test_side_keeps_views_and_copies_apart(self):
        def f(x):
            turned, with_gaps = x[x[:, 0] > -9].t(), x[x[:, 1] > -9][:, :1]
            if x.sum() > 0:
                turned.t().flatten().add_(1)
                turned.contiguous().add_(10)
                return turned.t(), with_gaps.contiguous().add_(100) + with_gaps
            return turned.t(), with_gaps

        self.assert_follows_when_decomposed(f)

    def test_for_whose_steps_are_not_alike_is_refused(self):
        ticks = itertools.count()

        def loop(step, wrap=None):
            def f(x):
                total, state = torch.zeros(2), {}
                for row in wrap(x[x[:, 0] > 0]) if wrap else x[x[:, 0] > 0]:
                    if step(total, state, row) is True:
                        break
                return total + len(state)

            return f

        def last_row(x):
            for row in x[x[:, 0] > 0]:
                last = row * 2
            return last

        def counted(x):
            return x * len([row for t in [x[x > 0]] for row in t])

        def mean(x):
            def each(t):
                for row in t:  # noqa: UP028
                    yield row

            return sum(each(x[x > 0]))

        def swapped(x):
            first, second = x * 2, x * 3
            for _ in x[x > 0]:
                first, second = second, first
            return first

        def counted_in_bytes(x):
            count = bytearray(1)
            for _ in x[x > 0]:
                count[0] += 1
            return x * (count[0] > 2)

        def counted_on_tensor(x):
            total = torch.zeros(())
            total.steps = 0
            for value in x[x > 0]:
                total.steps += 1
                total += value * (total.steps // 3)
            return total

        def twice(x):
            total = torch.zeros(())
            for value in x[x > 0]:
                total += value
            for value in x[x < 0]:
                total -= value
            return total

        self.assertEqual(export_sides(twice).module()(ROWS), ROWS.abs().sum())

        def add(total, state, row):
            total.add_(row)

        self.assert_follows(export_sides(loop(add)).module(), loop(add), INPUTS[4:])
        for f, cause in (
            (
                loop(lambda t, state, row: state.update(a=1)),
                "change state in Python",
            ),
            (loop(lambda total, s, row: total.add_(next(ticks))), "steps differ"),
            (loop(lambda t, s, row: True), "left before its end"),
            (loop(lambda t, s, row: row.neg_()), "tensor that it loops over"),
            (counted, "used after it|number of steps|Python loop over data"),
            (mean, "Python loop over data"),
            (last_row, "used after it"),
            (counted_in_bytes, "change count in Python"),
            (counted_on_tensor, "change total in Python"),
            (swapped, "change first in Python"),
            (loop(add, lambda t: itertools.islice(t, 1)), "Python loop over data"),
            (loop(lambda t, s, row: bool(row[1] > 0)), "a branch, .* at .*py:"),
        ):
            with self.assertRaisesRegex(RuntimeError, cause):
                export_sides(f)

    def test_sides_that_do_not_match_are_refused(self):
        def f(x):
            return x if x.sum() > 0 else other(x)

        line = f.__code__.co_firstlineno + 1
        for other, cause in (  # noqa: B007
            (lambda x: (x,), "another structure"),
            (lambda x: x.double(), "torch.float64"),
            (lambda x: x[0], "rank 1"),
        ):
            with self.assertRaisesRegex(RuntimeError, f"py:{line}: .*{cause}"):
                export_sides(f)

    def test_no_path_traces(self):
        def f(x):
            raise ValueError("up" if x.sum() > 0 else "down")

        with self.assertRaisesRegex(RuntimeError, "(?s)no path traces.*up.*down"):
            export_sides(f)

    def test_limit_stops_the_search(self):
        runs = []

        def f(x):
            runs.append(None)
            for i in range(8):
                x = x + 1 if x.flatten()[i] > 0 else x
            return x

        line = f.__code__.co_firstlineno + 3
        with config.patch(max_branch_paths=6):
            with self.assertRaisesRegex(RuntimeError, f"py:{line}.* 6 "):
                export_sides(f)
        with config.patch(max_branch_paths=8):
            with self.assertRaisesRegex(RuntimeError, f"(?s)than 8 paths.*py:{line}"):
                export_sides(f)
        self.assertEqual(len(runs), 2)

    def test_each_run_starts_from_the_models_state(self):
        class Counting(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.log = []

            def forward(self, x):
                self.log.append("call")
                self.calls = getattr(self, "calls", 0) + len(self.log)
                x = x * self.calls
                return x + 1 if x.sum() > 0 else x

        program = export_sides(model := Counting()).module()
        self.assertEqual((model.log, hasattr(model, "calls")), ([], False))
        self.assertEqual((program(ROWS), program(-ROWS)), (ROWS + 1, -ROWS))

    def test_runs_that_differ_before_a_branch_are_refused(self):
        counter = itertools.count()
        with self.assertRaisesRegex(RuntimeError, "something else before it"):
            export_sides(lambda x: x + 1 if x.sum() > next(counter) else x)

    def test_attribute_that_passes_between_paths_is_refused(self):
        def step(self, x):
            if x.sum() > 0:
                self.last = x * 2
                return x
            return self.last + x

        model = Stateful(step)
        model.last = torch.zeros(4, 2)
        with self.assertRaisesRegex(RuntimeError, "the tensor last after it"):
            export_sides(model)

    def test_preserved_signature(self):
        ep = export_sides(model := Gated(), preserve_module_call_signature=("first",))
        self.assertEqual(unflatten(ep).first(ROWS), model.first(ROWS))
        with self.assertRaisesRegex(RuntimeError, "signature of second"):
            export_sides(model, preserve_module_call_signature=("second",))

    def test_forward_without_a_branch_keeps_its_graph(self):
        model = torch.nn.Linear(2, 2)
        self.assertEqual(str(export_sides(model)), str(export(model, (ROWS,))))

    def test_error_names_the_switch(self):
        with self.assertRaisesRegex(GuardOnDataDependentSymNode, "trace_both_branches"):
            export(Gated(), (ROWS,))


@unittest.skipUnless(torch.cuda.is_available(), "needs CUDA")
class TestTraceBothBranchesCUDA(TestCase):
    def test_with_aot_inductor(self):
        compiled = package(export_sides(selected, ROWS.cuda(), dynamic_shapes=BATCH))
        for x in INPUTS:
            self.assertEqual(compiled(x.cuda()), selected(x.cuda()))


if __name__ == "__main__":
    run_tests()
