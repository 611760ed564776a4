# Owner(s): ["module: inductor"]
import torch
from torch._dynamo.utils import counters
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor import compile_fx, config
from torch._inductor.fx_passes.split_cat import POST_GRAD_PATTERNS
from torch._inductor.virtualized import V
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_utils import run_tests, TestCase


aten = torch.ops.aten


def run_final_graph(gm, inputs, is_inference=False, **kwargs):
    compile_fx.view_to_reshape(gm)
    with V.set_fake_mode(compile_fx.fake_tensor_prop(gm, inputs)):
        compile_fx._recursive_post_grad_passes(gm, is_inference)
    return make_boxed_func(gm)


def backend(gm, inputs):
    return compile_fx.compile_fx(gm, inputs, inner_compile=run_final_graph)


class TestAtenPasses(TestCase):
    def check(self, name, f, *shapes, fires=1, dynamic=False):
        args = [torch.randn(shape) for shape in shapes]
        options = {"normalization_aten_pass": {}, name: {"threshold_to_cat": 3}}
        counters.clear()
        torch._dynamo.reset()
        with config.patch(post_grad_fusion_options=options, fx_graph_cache=False):
            with torch._functorch.config.patch(enable_autograd_cache=False):
                got = torch.compile(f, backend=backend, dynamic=dynamic)(*args)
        want = f(*args)
        for arg in args:
            arg.zero_()
        self.assertEqual(got, want)
        self.assertEqual(counters["inductor"][name], fires)

    def test_short_last_piece(self):
        self.check(
            "normalization_aten_pass", lambda x: [p + 1 for p in x.split(4)], (10,)
        )

    def test_runs_of_two_splits_interleave(self):
        def f(x, y):
            a, b = x.split(1, 1), y.split(2, 1)
            return torch.cat([*a[:3], *b, *a[3:]], 1)

        self.check("split_cat_aten_pass", f, (2, 7), (2, 5))

    def test_run_is_broken_by_another_tensor(self):
        def f(x, y):
            p = x.split(1, 1)
            return torch.cat([*p[:3], y, *p[3:], p[0]], 1)

        self.check("split_cat_aten_pass", f, (2, 6), (2, 2))

    def test_pieces_of_another_dim_or_op(self):
        def f(x, y):
            return torch.cat([*x.split(1, 1), *y.split(1, 0), y.max(0, True)[0]], 0)

        self.check("split_cat_aten_pass", f, (2, 3), (4, 1))

    def test_pieces_feed_two_cats(self):
        def f(x):
            p = x.split(1)
            return torch.cat(p[1:]), torch.cat([p[0], p[1], p[3]])

        self.check("split_cat_aten_pass", f, (5, 2))

    def test_select_cat(self):
        def f(x):
            return torch.cat([x[:, i] for i in range(3)], 1)

        def shuffled(x):
            return torch.cat([x[:, i] for i in (0, 2, 1)], 1)

        name = "select_cat_aten_pass"
        self.check(name, f, (2, 3, 4))
        self.check(name, f, (2, 4, 4), fires=0)
        self.check(name, shuffled, (2, 3, 4), fires=0)

    def test_select_cat_with_a_dynamic_batch(self):
        def f(x):
            torch._check(x.shape[1] == 3)
            return torch.cat([x[:, i] for i in range(3)], 1)

        self.check("select_cat_aten_pass", f, (2, 3, 4), dynamic=True)

    def test_views_move_after_the_cat(self):
        name = "move_view_after_cat_aten_pass"
        for split_dim, cat_dim in [(0, 0), (0, 1), (1, 0), (2, 1), (0, 2)]:

            def f(x, split_dim=split_dim, cat_dim=cat_dim):
                views = [p.view(2, 1, 2, 2) for p in x.split(2, split_dim)]
                return torch.cat(views, cat_dim)

            shape = [2, 2, 2]
            shape[split_dim] = 6
            self.check(name, f, shape)

    def test_views_of_uneven_pieces(self):
        def f(x):
            return torch.cat([p.view(3, -1, 2) for p in x.split([2, 6], 1)], 1)

        self.check("move_view_after_cat_aten_pass", f, (3, 8))

    def test_views_of_two_splits(self):
        def f(x, y):
            return torch.cat([x.split(2)[0].view(-1), y.split(2)[1].view(-1)])

        self.check("move_view_after_cat_aten_pass", f, (4, 3), (4, 3), fires=0)

    def test_unbind_stack(self):
        for count, finish, fires in [
            (3, aten.sin, 1),
            (2, aten.sin, 0),
            (3, aten.t, 0),
        ]:

            def f(x, count=count, finish=finish):
                return finish(aten.cat([x[i][None] for i in range(count)], 0))

            x = torch.randn(3, 2)
            gm = make_fx(lambda x: f(x), tracing_mode="fake")(x)
            # The batch fusions, which this pass cleans up after, call op packets.
            for node in list(gm.graph.nodes):
                if node.target is aten.select.int:
                    node.target = aten.select
                elif node.target is aten.cat.default:
                    node.args, node.kwargs = node.args[:1], {"dim": 0}
            counters.clear()
            POST_GRAD_PATTERNS["unbind_stack_aten_pass"].apply(gm)
            gm.recompile()
            self.assertEqual(gm(x), f(x))
            self.assertEqual(counters["inductor"]["unbind_stack_aten_pass"], fires)

    def test_unbind_stack_between_batch_fusions(self):
        def f(x):
            pieces = [p.tanh() for p in x.split(2, 1)]
            return [p.sigmoid() for p in pieces]

        names = ("batch_aten_tanh", "batch_aten_sigmoid", "unbind_stack_aten_pass")
        options, x = {name: {} for name in names}, torch.randn(3, 12)
        counters.clear()
        with config.patch(post_grad_fusion_options=options, fx_graph_cache=False):
            self.assertEqual(torch.compile(f, backend=backend)(x), f(x))
        self.assertEqual([counters["inductor"][name] for name in names], [1, 1, 1])


if __name__ == "__main__":
    run_tests()
